package main

import "fmt"

var sink uint64

func mix(rounds uint64) {
	x := sink
	for i := uint64(0); i < rounds; i++ {
		x = (x^(x>>7))*31 + i
	}
	sink = x
}

//go:noinline
func heavy() { mix(60000) }

//go:noinline
func medium() { mix(30000) }

//go:noinline
func light() { mix(10000) }

//go:noinline
func hotLoop() {
	for {
		heavy()
		medium()
		light()
	}
}

func main() {
	fmt.Println("ready")
	hotLoop()
}
