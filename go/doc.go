// Package unisono reads the cluster clock that this host's unisono daemon publishes.
//
// A read gives an interval that holds the true time, or an error. It never returns doubtful time
// as success. The package needs Linux on amd64 or arm64, and no cgo.
//
// The daemon publishes in a memory-mapped file, the page, which docs/reference/page.md specifies.
package unisono
