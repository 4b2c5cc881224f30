package rpc

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/transport"
)

// number gives each number in the struct v a value of its own, in whole microseconds.
func number(v reflect.Value, next *int64) {
	for _, field := range v.Fields() {
		switch *next += 1000; {
		case field.CanInt():
			field.SetInt(*next)
		case field.CanUint():
			field.SetUint(uint64(*next))
		case field.Kind() == reflect.Struct:
			number(field, next)
		}
	}
}

func TestASnapshotKeepsEveryField(t *testing.T) {
	want, next := transport.Snapshot{TCP: new(transport.TCPStats)}, new(int64)
	number(reflect.ValueOf(&want).Elem(), next)
	number(reflect.ValueOf(want.TCP).Elem(), next)
	for value := 1; value < len(pb.Wait_name); value++ {
		w := Waits.Name(pb.Wait(value))
		if want.Waits = append(want.Waits, w); w.Explain() == string(w) {
			t.Errorf("the engine does not know the wait %q", w)
		}
	}
	for _, want.State = range []transport.State{transport.Connected, transport.Closing, transport.Ended} {
		if diff := cmp.Diff(want, SnapshotOf(Snapshot(1, want))); diff != "" {
			t.Error(diff)
		}
	}
}
