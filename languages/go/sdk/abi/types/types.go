// Package types has the generic types that generated bindings use.
package types

// Tags of an Option and of a Result.
const (
	OptionNone, ResultOk  = 0, 0
	OptionSome, ResultErr = 1, 1
)

// Unit is the value of a result that has none.
type Unit struct{}

// Option is a value that may be absent. Its zero value is.
type Option[T any] struct {
	tag   uint8
	value T
}

// None is no value.
func None[T any]() Option[T] { return Option[T]{} }

// Some is a value that is there.
func Some[T any](value T) Option[T] { return Option[T]{OptionSome, value} }

// Tag is OptionNone or OptionSome.
func (o Option[T]) Tag() uint8 { return o.tag }

// Some is the value, or the zero value if it is absent.
func (o Option[T]) Some() T { return o.value }

// Get is the value, and whether it is there.
func (o Option[T]) Get() (T, bool) { return o.value, o.tag == OptionSome }

// Result is a value or an error.
type Result[T, E any] struct {
	tag   uint8
	value T
	err   E
}

// Ok is a success.
func Ok[T, E any](value T) Result[T, E] { return Result[T, E]{value: value} }

// Err is a failure.
func Err[T, E any](err E) Result[T, E] { return Result[T, E]{tag: ResultErr, err: err} }

// Tag is ResultOk or ResultErr.
func (r Result[T, E]) Tag() uint8 { return r.tag }

// Ok is the value of a success.
func (r Result[T, E]) Ok() T { return r.value }

// Err is the error of a failure.
func (r Result[T, E]) Err() E { return r.err }
