package repocheck_test

import (
	"fmt"
	"go/types"
	"path"
	"slices"
	"strings"
)

// describe lists a package's API, one promise a line, so that every compatible change
// only adds lines. An interface is therefore one line: a new method breaks its implementers.
func describe(p *types.Package) []string {
	d := &describer{pkg: p}
	d.add("package %s", p.Name())
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			d.add("const %s %s = %s", name, d.text(object.Type()), object.Val().ExactString())
		case *types.Var:
			d.add("var %s %s", name, d.text(object.Type()))
		case *types.Func:
			d.add("func %s%s%s", name, d.typeParams(object.Signature().TypeParams()), d.signature(object.Signature()))
		case *types.TypeName:
			d.typeName(object)
		}
	}
	return d.lines
}

type describer struct {
	pkg   *types.Package
	lines []string
}

func (d *describer) add(format string, args ...any) {
	d.lines = append(d.lines, shortPath(d.pkg)+": "+fmt.Sprintf(format, args...))
}

func shortPath(p *types.Package) string {
	if p.Path() == module {
		return path.Base(module)
	}
	return strings.TrimPrefix(p.Path(), module+"/")
}

func (d *describer) typeName(object *types.TypeName) {
	name, t := object.Name(), object.Type()
	if alias, ok := t.(*types.Alias); ok {
		d.add("type %s%s = %s", name, d.typeParams(alias.TypeParams()), d.text(types.Unalias(alias)))
		return
	}
	head := name + d.typeParams(t.(*types.Named).TypeParams())
	switch under := t.Underlying().(type) {
	case *types.Interface:
		d.add("type %s interface{%s}", head, strings.Join(d.requirements(under), "; "))
		return
	case *types.Struct:
		d.add("type %s struct", head)
		d.fields(name, under, []*types.Struct{under})
	default:
		d.add("type %s %s", head, d.text(under))
	}

	byValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f := method.Obj(); f.Exported() {
			receiver := "*" + name
			if byValue.Lookup(f.Pkg(), f.Name()) != nil {
				receiver = name
			}
			d.add("method (%s) %s%s", receiver, f.Name(), d.signature(f.Type().(*types.Signature)))
		}
	}
}

// fields includes those that an embedded struct promotes.
func (d *describer) fields(owner string, s *types.Struct, seen []*types.Struct) {
	for i := range s.NumFields() {
		field := s.Field(i)
		if field.Exported() {
			line := fmt.Sprintf("field %s.%s %s", owner, field.Name(), d.text(field.Type()))
			if field.Embedded() {
				line += " embedded"
			}
			if tag := s.Tag(i); tag != "" {
				line += " `" + tag + "`"
			}
			d.add("%s", line)
		}
		t := field.Type()
		if pointer, ok := t.(*types.Pointer); ok {
			t = pointer.Elem()
		}
		if inner, ok := t.Underlying().(*types.Struct); ok && field.Embedded() && !slices.Contains(seen, inner) {
			d.fields(owner, inner, append(seen, inner))
		}
	}
}

func (d *describer) requirements(i *types.Interface) []string {
	var parts []string
	for method := range i.Methods() {
		if method.Exported() {
			parts = append(parts, method.Name()+d.signature(method.Signature()))
		} else {
			parts = append(parts, "unexported methods")
		}
	}
	if !i.IsMethodSet() {
		for embedded := range i.EmbeddedTypes() {
			parts = append(parts, d.text(embedded))
		}
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

func (d *describer) typeParams(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var parts []string
	for param := range list.TypeParams() {
		parts = append(parts, param.Obj().Name()+" "+d.text(param.Constraint()))
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

func (d *describer) signature(s *types.Signature) string {
	return strings.TrimPrefix(d.text(s), "func")
}

func (d *describer) text(t types.Type) string {
	return types.TypeString(unnamed(t), func(p *types.Package) string {
		if p == d.pkg {
			return ""
		}
		return shortPath(p)
	})
}

// unnamed drops the names of parameters, which are no part of the promise.
func unnamed(t types.Type) types.Type {
	tuple := func(vars *types.Tuple) *types.Tuple {
		var bare []*types.Var
		for v := range vars.Variables() {
			bare = append(bare, types.NewParam(0, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(bare...)
	}
	switch t := t.(type) {
	case *types.Signature:
		return types.NewSignatureType(nil, nil, nil, tuple(t.Params()), tuple(t.Results()), t.Variadic())
	case *types.Slice:
		return types.NewSlice(unnamed(t.Elem()))
	default:
		return t
	}
}
