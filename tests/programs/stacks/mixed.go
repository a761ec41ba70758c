// usage: mixed hash|switch|cgo. Each spends its time where frame pointers do not lead back.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
// It needs so many registers that it takes the frame pointer's.
static __attribute__((noinline)) long stir(long n) {
	long a = n, b = 2, c = 3, d = 5, e = 7, f = 11, g = 13, h = 17, i = 19, j = 23, k = 29, l = 31, m = 37;
	while (n--) {
		a += b * c; b ^= c + d; c += d * e; d ^= e + f; e += f * g; f ^= g + h; g += h * i;
		h ^= i + j; i += j * k; j ^= k + l; k += l * m; l ^= m + a; m += a * b;
	}
	return a + b + c + d + e + f + g + h + i + j + k + l + m;
}
*/
import "C"

import (
	"crypto/md5"
	"crypto/sha512"
	"fmt"
	"os"
	"runtime"
	"time"
)

//go:noinline
func serve(mode string, data []byte) {
	switch mode {
	case "hash":
		md5.Sum(data)
		sha512.Sum512(data)
	case "switch":
		var callers [8]uintptr
		runtime.Callers(0, callers[:])
		time.Now()
	default:
		C.stir(100000)
	}
}

var data = make([]byte, 1<<16)

func main() {
	fmt.Println("ready")
	for {
		serve(os.Args[1], data)
	}
}
