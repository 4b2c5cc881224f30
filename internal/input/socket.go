package input

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

const exampleSocket = "/run/warpcm/warpcm.sock"

// Socket reads the path of the daemon's socket. It also takes gRPC's forms
// unix:PATH and unix:///PATH, and ~/ for the home directory.
func Socket(s string) (string, error) {
	path, err := cutUnixScheme(Trim(s))
	if err != nil {
		return "", err
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("~ stands for nothing, since %w; give a path such as %s", err, exampleSocket)
		}
		path = strings.TrimSuffix(home, "/") + "/" + rest
	}
	return path, CheckSocket(path)
}

// CheckSocket reports why path, taken literally, cannot name the daemon's socket.
func CheckSocket(path string) error {
	const maxLen = 107 // sockaddr_un, less the terminating zero
	var cause string
	switch {
	case path == "":
		cause = "the path is empty"
	case strings.HasPrefix(path, "@"), strings.HasPrefix(path, "unix-abstract:"), strings.ContainsRune(path, 0):
		cause = "it is not a file name: an abstract socket has no permissions, so it is not used"
	case strings.HasSuffix(path, "/"):
		cause = "it names a directory"
	case len(path) > maxLen:
		cause = fmt.Sprintf("the path has %d bytes, and the kernel allows %d", len(path), maxLen)
	default:
		return nil
	}
	return fmt.Errorf("%s; give a path such as %s", cause, exampleSocket)
}

func cutUnixScheme(s string) (string, error) {
	scheme, rest, ok := strings.Cut(s, ":")
	afterSlashes, isURL := strings.CutPrefix(rest, "//")
	switch unix := strings.EqualFold(scheme, "unix"); {
	case !ok, strings.Contains(scheme, "/"), !unix && !isURL:
		return s, nil
	case !unix:
		return "", errors.New("the daemon listens only on a Unix socket; give a path such as " + exampleSocket)
	case !isURL:
		return rest, nil
	case afterSlashes == "", strings.HasPrefix(afterSlashes, "/"), strings.HasPrefix(afterSlashes, "./"), strings.HasPrefix(afterSlashes, "~/"):
		return afterSlashes, nil
	}
	return "", fmt.Errorf("after two slashes the path could be absolute or relative; write unix:///%s or ./%[1]s", afterSlashes)
}
