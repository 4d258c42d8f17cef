package unisono

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

const (
	systemRunDir = "/run/unisono"
	pageName     = "page"
)

type runDir struct {
	// path is absolute, since the process may change its directory.
	path string
	// squattable means that anyone could have created the directory.
	squattable bool
}

func defaultRunDir() string {
	if path := os.Getenv("UNISONO_RUN_DIR"); path != "" {
		return path
	}
	if info, err := os.Stat(systemRunDir); err == nil && info.IsDir() {
		return systemRunDir
	}
	return userRunDir()
}

func userRunDir() string {
	return "/dev/shm/unisono-" + strconv.Itoa(os.Geteuid())
}

func newRunDir(path string) (runDir, error) {
	// filepath.Abs would also clean the path, which is wrong for ".." after a link.
	if !filepath.IsAbs(path) {
		current, err := syscall.Getwd()
		if err != nil {
			return runDir{}, &fs.PathError{Op: "getwd", Path: path, Err: err}
		}
		path = current + "/" + path
	}
	if user := userRunDir(); filepath.Clean(path) == user {
		return runDir{path: user, squattable: true}, nil
	}
	return runDir{path: path}, nil
}

func (d runDir) pagePath() string {
	return d.path + "/" + pageName
}

func (d runDir) openPage() (*page, error) {
	file, err := d.openFile()
	if err != nil {
		return nil, orNoPage(err)
	}
	defer file.Close()
	return mapPage(file)
}

func (d runDir) openFile() (*os.File, error) {
	// A FIFO in the page's place must not block.
	const flags = syscall.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY | syscall.O_CLOEXEC
	if !d.squattable {
		return os.OpenFile(d.pagePath(), flags, 0)
	}
	// By descriptor, so that the directory that is checked is the one that is used.
	const oPath = 0x200000
	dir, err := os.OpenFile(d.path, oPath|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	if !info.IsDir() || info.Mode()&0o002 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return nil, ErrUntrustedRunDir
	}
	fd, err := syscall.Openat(int(dir.Fd()), pageName, flags, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: d.pagePath(), Err: err}
	}
	return os.NewFile(uintptr(fd), d.pagePath()), nil
}

// currentPage gives the page that the path names now, which is known itself if that is still so.
func (d runDir) currentPage(known *page) (*page, error) {
	info, err := os.Stat(d.pagePath())
	if err != nil {
		return nil, orNoPage(err)
	}
	if !os.SameFile(info, known.file) {
		return d.openPage()
	}
	if err := checkFile(info); err != nil {
		return nil, err
	}
	return known, known.checkHeader()
}

func orNoPage(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNoPage
	}
	return err
}
