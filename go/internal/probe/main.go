// Command probe lets the system tests use the Go reader. It answers each line of its input:
//
//	open DIR    opens a run directory
//	at TICKS    stops CLOCK_MONOTONIC_RAW at that reading, in the host's time namespace
//	now, utc    reads the clock
//	wait NS     waits until that cluster time has passed
//
// An answer is a result code of unisono.h, then a time's four fields, which are 0 if there is none.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strconv"
	"strings"

	"unisono"
	"unisono/internal/counter"
)

var codes = map[unisono.Error]int{
	unisono.ErrNoPage:          2,
	unisono.ErrTruncated:       3,
	unisono.ErrForeign:         4,
	unisono.ErrNewerVersion:    5,
	unisono.ErrOtherBoot:       6,
	unisono.ErrUntrustedRunDir: 7,
	unisono.ErrNotSynchronized: 9,
	unisono.ErrWithdrawn:       10,
	unisono.ErrExpired:         11,
	unisono.ErrOtherTimeline:   15,
	unisono.ErrTimeNamespace:   18,
	unisono.ErrNoUTC:           19,
	unisono.ErrUTCDisputed:     20,
}

const codeIO = 8

func code(err error) int {
	var reason unisono.Error
	switch {
	case err == nil:
		return 0
	case errors.As(err, new(*fs.PathError)):
		return codeIO
	case !errors.As(err, &reason) || codes[reason] == 0:
		log.Fatal(err)
	}
	return codes[reason]
}

func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	return n
}

func main() {
	var clock *unisono.Clock
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var t unisono.Time
		var err error
		switch verb, argument, _ := strings.Cut(lines.Text(), " "); verb {
		case "open":
			clock, err = unisono.Open(argument)
		case "at":
			ticks := number(argument)
			counter.ReadRaw = func() (int64, int64, bool) { return ticks, 0, true }
		case "now":
			t, err = clock.Now()
		case "utc":
			t, err = clock.NowUTC()
		case "wait":
			if t, err = clock.Now(); err == nil {
				t.Latest = number(argument)
				t, err = clock.WaitUntilPast(context.Background(), t)
			}
		default:
			log.Fatalf("unknown request %q", verb)
		}
		fmt.Println(code(err), t.Earliest, t.Estimate, t.Latest, t.Timeline)
	}
}
