package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

const defaultNQN = "nqn.2026-01.com.github.warpcm:disk"

// parse parses a command's flags, and returns the address and the file behind them.
// operands is "ADDR", "ADDR FILE" or "ADDR [FILE]".
func parse(flags *flag.FlagSet, args []string, operands string) (address, file string, err error) {
	synopsis := fmt.Sprintf("usage: nvme %s [flags] %s", flags.Name(), operands)
	flags.SetOutput(io.Discard)
	err = flags.Parse(args)
	most := len(strings.Fields(operands))
	switch least := most - strings.Count(operands, "["); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Println(synopsis)
		flags.SetOutput(os.Stdout)
		flags.PrintDefaults()
		return "", "", err
	case err != nil:
		return "", "", fmt.Errorf("%w\n%s", err, synopsis)
	case flags.NArg() < least || flags.NArg() > most:
		return "", "", errors.New(synopsis)
	}
	address, file = flags.Arg(0), flags.Arg(1)
	if len(file) > 1 && file[0] == '-' {
		return "", "", fmt.Errorf("flags such as %q go before the address\n%s", file, synopsis)
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(strings.Trim(address, "[]"), nvmf.Port)
	}
	return address, file, nil
}

// sizeFlag defines a flag for a number of bytes, which may end in K, M, G or T.
func sizeFlag[T int | int64](flags *flag.FlagSet, p *T, name, usage string) {
	flags.Func(name, usage, func(s string) error {
		shift := 0
		for i, suffix := range []string{"K", "M", "G", "T"} {
			if number, ok := strings.CutSuffix(strings.ToUpper(s), suffix); ok {
				s, shift = number, 10*(i+1)
				break
			}
		}
		n, err := strconv.ParseInt(s, 10, 64)
		if *p = T(n << shift); err != nil || n < 0 || n > math.MaxInt64>>shift || int64(*p) != n<<shift {
			return errors.New("want a number of bytes, such as 4096 or 64K")
		}
		return nil
	})
}
