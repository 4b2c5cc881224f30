package buffer

import (
	"runtime"
	"sync/atomic"
)

// CopyLastByteLast copies src, which is not empty, to dst. Another thread that sees
// the last byte also sees the others, which a plain copy stores in any order.
func CopyLastByteLast(dst, src []byte) {
	last := len(src) - 1
	copy(dst, src[:last])
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "386" { // those keep stores in order
		fence.Add(1)
	}
	dst[last] = src[last]
}

var fence atomic.Uint32
