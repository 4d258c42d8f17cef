package unisono

import (
	"bytes"
	"hash/fnv"
	"os"
)

// identity says which counter, version and boot a record is for.
type identity uint64

const (
	counterBits identity = 0xff
	versionBits identity = 0xff00
	bootBits             = ^(counterBits | versionBits)
)

// localIdentity is that of this boot and version, with no counter.
func localIdentity() (identity, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return 0, err
	}
	hash := fnv.New64a()
	hash.Write(bytes.TrimSuffix(id, []byte("\n")))
	return identity(hash.Sum64())&bootBits | pageVersion<<8, nil
}

// mismatch says why a record with this identity cannot be read here.
func (id identity) mismatch(local identity) error {
	if id&versionBits == local&versionBits && id&bootBits != local&bootBits {
		return ErrOtherBoot
	}
	return ErrForeign
}
