# shellcheck shell=bash
# Runs each call's code in one lasting shell. The guest's interpreter.go describes the protocol.
# It is all on one line so that errors give the caller's own line numbers. A script's `set -eux` ends with its
# call, and the driver's descriptors are high ones, which scripts leave alone. An interrupt returns from each
# function in turn, and then skips the rest of the call.
# shellcheck disable=SC2016,SC2089,SC2090 # __unwind is code for a trap
exec 203<&3 204<&0 3<&- </dev/null; shopt -s expand_aliases; __unwind='if [[ ${FUNCNAME-} ]]; then builtin return 130; elif [[ $BASH_COMMAND == *"1>&203" ]]; then builtin trap - DEBUG; builtin shopt -u extdebug; else ! builtin continue 1000 2>/dev/null; fi'; trap 'builtin shopt -s extdebug; builtin trap "$__unwind" DEBUG' INT; while { builtin printf 'X%d\n' $? >&203; builtin set +euxvo pipefail; } 2>/dev/null; IFS= builtin read -r -d '' -u 203 __call; do if [[ $__call == 1* ]]; then builtin eval "${__call:1}" <&204 203<&- 204<&-; else builtin eval "${__call:1}" 203<&- 204<&-; fi; done
