package unisono

import (
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"unsafe"

	"unisono/internal/counter"
)

const maxAttempts = 1000

// page is one mapped file.
type page struct {
	head  *head
	file  fs.FileInfo
	local identity
	// checkedAt is the last tick, if any, at which the path was found to name this file.
	checkedAt atomic.Uint64
}

func mapPage(file *os.File) (*page, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if err := checkFile(info); err != nil {
		return nil, err
	}
	local, err := localIdentity()
	if err != nil {
		return nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, int(unsafe.Sizeof(head{})), syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		return nil, &fs.PathError{Op: "mmap", Path: file.Name(), Err: err}
	}
	p := &page{head: (*head)(unsafe.Pointer(&memory[0])), file: info, local: local}
	if err := p.checkHeader(); err != nil {
		syscall.Munmap(memory)
		return nil, err
	}
	// Reads take no lock, so only the collector can tell when the last of them has left the page.
	runtime.SetFinalizer(p, func(*page) { syscall.Munmap(memory) })
	return p, nil
}

func checkFile(info fs.FileInfo) error {
	switch {
	case !info.Mode().IsRegular():
		return ErrForeign
	case info.Sys().(*syscall.Stat_t).Nlink == 0:
		// Deleted, though a container may still have it mounted.
		return ErrNoPage
	case info.Size() < minPageLength:
		return ErrTruncated
	}
	return nil
}

func (p *page) checkHeader() (err error) {
	defer p.leave(debug.SetPanicOnFault(true), &err)
	switch version := p.head.version.load(); {
	case p.head.magic.load() != pageMagic || version < pageVersion:
		return ErrForeign
	case version > pageVersion:
		return ErrNewerVersion
	}
	return nil
}

// wasCheckedLately reports whether the path named this file less than a horizon before the read.
func (p *page) wasCheckedLately(r *record) bool {
	at := p.checkedAt.Load()
	return at != 0 && r.ticks-at < r.fit.horizon
}

// bootHasChanged reports whether the process was restored on another boot after it mapped the page.
func (p *page) bootHasChanged() bool {
	local, err := localIdentity()
	return err == nil && local != p.local
}

// load copies the current slot, and reads its counter.
func (p *page) load(r *record, utc bool) (err error) {
	defer p.leave(debug.SetPanicOnFault(true), &err)
	h := p.head
	for attempt := 0; attempt < maxAttempts; attempt++ {
		sequence := h.sequence.load()
		s := &h.slots[sequence&1]
		s.loadInto(r, utc)
		var after uint64
		switch id := identity(s.identity.load()); id {
		case p.local | counter.CPU:
			r.ticks, after = counter.ReadCPUThenLoad((*uint64)(&h.sequence))
			err = nil
		case p.local | counter.Raw:
			r.ticks, err = s.readRaw()
			after = h.sequence.load()
		default:
			err = id.mismatch(p.local)
			after = h.sequence.load()
		}
		if after == sequence {
			return err
		}
	}
	return ErrForeign
}

// readRaw gives CLOCK_MONOTONIC_RAW as the slot's writer would read it.
func (s *slot) readRaw() (uint64, error) {
	ns, own, ok := counter.ReadRaw()
	writers := int64(s.offset.load())
	if s.offsetIsKnown.load() == 0 {
		ok, writers = ok && own == 0, 0
	}
	if !ok {
		return 0, ErrTimeNamespace
	}
	return uint64(ns - own + writers), nil
}

// leave must be deferred around every use of the mapping. It keeps the page mapped until then,
// and turns the SIGBUS of a truncated file into an error.
func (p *page) leave(panicOnFault bool, err *error) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		// Not only errors with an address: QEMU's user mode gives SIGBUS none.
		if _, isFault := cause.(runtime.Error); !isFault {
			panic(cause)
		}
		*err = ErrTruncated
	}
	runtime.KeepAlive(p)
}
