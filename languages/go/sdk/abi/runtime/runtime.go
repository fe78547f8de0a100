// Package runtime allocates what generated bindings hand to the host.
package runtime

import (
	"runtime"
	"unsafe"
)

// Allocate returns memory, aligned for any type, that stays until it is unpinned.
func Allocate(pinner *runtime.Pinner, size, _ uintptr) unsafe.Pointer {
	words := &make([]uint64, size/8+1)[0]
	pinner.Pin(words)
	return unsafe.Pointer(words)
}

// Unpin has nothing to do, since what the host writes is never collected.
func Unpin() {}
