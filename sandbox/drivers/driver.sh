# shellcheck shell=bash
# Runs each call's code in one lasting shell. The guest's interpreter.go describes the protocol.
# It is all on one line so that errors give the caller's own line numbers.
exec 4<&0 </dev/null; shopt -s expand_aliases; trap 'continue 1000 2>/dev/null' INT; while builtin printf 'X%d\n' $? >&3; IFS= builtin read -r -d '' -u 3 __call; do if [[ $__call == 1* ]]; then builtin eval "${__call:1}" <&4 3<&- 4<&-; else builtin eval "${__call:1}" 3<&- 4<&-; fi; done
