package runtime

import "unsafe"

const chunk = 1 << 17

var (
	next unsafe.Pointer
	left uintptr
)

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

// The host calls this for room to write in, and a component may not call out meanwhile. Go's
// collector reads the clock, so this goes around it. An instance lasts one call, so nothing is freed.
//
//go:wasmexport cabi_realloc
func realloc(old unsafe.Pointer, oldSize, _, size uintptr) unsafe.Pointer {
	rounded := (size + 15) &^ 15
	if rounded >= left {
		left = rounded + chunk
		next = sbrk(left)
	}
	taken := next
	next, left = unsafe.Add(next, rounded), left-rounded
	if old != nil {
		copy(unsafe.Slice((*byte)(taken), size), unsafe.Slice((*byte)(old), oldSize))
	}
	return taken
}
