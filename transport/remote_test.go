package transport

import (
	"bytes"
	"testing"
)

func TestRemoteSlice(t *testing.T) {
	whole := Remote{STag: 1, Offset: 100, Length: 10}
	for _, c := range []struct {
		off, n int
		want   Remote
	}{
		{2, 3, Remote{1, 102, 3}},
		{8, 5, Remote{1, 108, 2}},
		{11, 1, Remote{1, 100, 0}},
		{-1, 5, Remote{1, 100, 0}},
		{1, -5, Remote{1, 100, 0}},
	} {
		if got := whole.Slice(c.off, c.n); got != c.want {
			t.Errorf("Slice(%d, %d) = %v, want %v", c.off, c.n, got, c.want)
		}
	}
}

func TestRemoteBinaryForm(t *testing.T) {
	got, err := Remote{STag: 2, Offset: 1, Length: 3}.MarshalBinary()
	if want := []byte{7: 1, 11: 2, 15: 3}; err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x, %v; want %x", got, err, want)
	}
	if got, err := (Remote{Length: 1 << 32}).MarshalBinary(); err == nil {
		t.Errorf("a length of 4 GiB was cut to %x", got)
	}
}

func FuzzRemote(f *testing.F) {
	f.Add([]byte("0123456789abcdef"))
	f.Add([]byte("short"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var r Remote
		err := r.UnmarshalBinary(b)
		again, _ := r.MarshalBinary()
		if (err == nil) != (len(b) == RemoteSize) || err == nil && !bytes.Equal(again, b) {
			t.Fatalf("%x came back as %x, %v", b, again, err)
		}
	})
}
