package main

func Example() {
	main()
	// Output:
	// HTTP: 200 OK, "hello over iWARP"
	// gRPC: SERVING
}
