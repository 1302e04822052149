package policies

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"github.com/glovebox-mcp/glovebox/policies/internal/shell"
)

// A recordType gives the items of a list typed fields, so that `c.nmae` fails at load.
type recordType struct {
	*cel.Type
	names []string
	types []*cel.Type
}

var (
	commandType = &recordType{
		cel.ObjectType("glovebox.Command"),
		[]string{"name", "args", "literal", "env", "reads", "writes"},
		[]*cel.Type{cel.StringType, stringList, cel.BoolType, stringList, stringList, stringList},
	}
	mountType = &recordType{
		cel.ObjectType("glovebox.Mount"),
		[]string{"name", "mode", "labels"},
		[]*cel.Type{cel.StringType, cel.StringType, stringList},
	}
	recordTypes = map[string]*recordType{commandType.TypeName(): commandType, mountType.TypeName(): mountType}
)

func commandsOf(in *Input) []shell.Command {
	if in.Shell != nil {
		return shell.Parse(*in.Shell)
	}
	return shell.Argv(in.Argv)
}

func commandRecords(in *Input) (records []ref.Val) {
	for _, c := range commandsOf(in) {
		records = append(records, &record{commandType, []any{c.Name, c.Args, c.Literal, c.Env, c.Reads, c.Writes}})
	}
	return records
}

func mountRecords(mounts []Mount) (records []ref.Val) {
	for _, m := range mounts {
		records = append(records, &record{mountType, []any{m.Name, m.Mode, m.Labels}})
	}
	return records
}

// A record is a CEL value of a recordType. It equals only itself.
type record struct {
	of     *recordType
	fields []any
}

func (r *record) Type() ref.Type              { return r.of.Type }
func (r *record) Value() any                  { return r }
func (r *record) Equal(other ref.Val) ref.Val { return types.Bool(other == ref.Val(r)) }
func (r *record) String() string              { return fmt.Sprint(r.fields...) }

func (r *record) ConvertToNative(reflect.Type) (any, error) {
	return nil, fmt.Errorf("a %s cannot be converted", r.of.TypeName())
}

func (r *record) ConvertToType(t ref.Type) ref.Val {
	if t == types.TypeType {
		return r.of.Type
	}
	return types.NewErr("a %s cannot be converted", r.of.TypeName())
}

// recordProvider tells cel-go about the record types.
type recordProvider struct{ types.Provider }

func (p recordProvider) FindStructType(name string) (*types.Type, bool) {
	if t := recordTypes[name]; t != nil {
		return types.NewTypeTypeWithParam(t.Type), true
	}
	return nil, false
}

func (p recordProvider) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	t := recordTypes[name]
	if t == nil || !slices.Contains(t.names, field) {
		return nil, false
	}
	i := slices.Index(t.names, field)
	return &types.FieldType{
		Type:  t.types[i],
		IsSet: func(any) bool { return true },
		GetFrom: func(target any) (any, error) {
			if r, ok := target.(*record); ok && r.of == t {
				return toValue(r.fields[i]), nil
			}
			return nil, fmt.Errorf("the value is not a %s", name)
		},
	}, true
}

func toValue(native any) ref.Val { return types.DefaultTypeAdapter.NativeToValue(native) }
