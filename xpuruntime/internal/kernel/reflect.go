package kernel

import (
	"reflect"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// TakesStruct reports whether the kernel, which may be nil, has a struct as that parameter.
func (k *Kernel) TakesStruct(index int) bool {
	return k != nil && index < len(k.parameters.Params) && k.parameters.Params[index].Scalar == signature.Struct
}

// ReflectedArg converts a Go value. A struct or an array is its bytes for a struct, and else a vector.
func ReflectedArg(v reflect.Value, forStruct bool) Arg {
	switch kind := v.Kind(); {
	case v.CanInt():
		return IntArg(v.Int())
	case v.CanUint():
		return UintArg(v.Uint())
	case v.CanFloat():
		return FloatArg(v.Float())
	case kind == reflect.Bool:
		return BoolArg(v.Bool())
	case v.CanComplex():
		return VectorArg([]Arg{FloatArg(real(v.Complex())), FloatArg(imag(v.Complex()))})
	case !holdsOnlyNumbers(v.Type()):
		return UnsupportedArg(v.Type().String())
	case forStruct:
		own := reflect.New(v.Type())
		own.Elem().Set(v)
		return StructArg(unsafe.Slice((*byte)(own.UnsafePointer()), v.Type().Size()))
	}
	count, part := v.Len, v.Index
	if v.Kind() == reflect.Struct {
		count, part = v.NumField, v.Field
	}
	lanes := make([]Arg, count())
	for i := range lanes {
		lanes[i] = ReflectedArg(part(i), false)
	}
	return VectorArg(lanes)
}

// holdsOnlyNumbers is false for a type with a Go pointer in it, which would mean nothing to a kernel.
func holdsOnlyNumbers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return holdsOnlyNumbers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !holdsOnlyNumbers(field.Type) {
				return false
			}
		}
		return true
	}
	return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Complex128
}
