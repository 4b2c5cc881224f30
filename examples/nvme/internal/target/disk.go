package target

import (
	"context"
	"io"
	"sync"
)

// A File holds the namespace's blocks, as an *os.File does. Calls may overlap.
type File interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

// A disk is a File, and the order that the controllers need among its calls.
type disk struct {
	file     File
	readOnly bool
	writing  sync.RWMutex // each write holds it for reading

	syncing sync.Mutex // is held through a sync, and guards syncErr
	syncErr error
}

// write writes data, unless ctx has ended.
func (d *disk) write(ctx context.Context, data []byte, offset int64) error {
	d.writing.RLock()
	defer d.writing.RUnlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := d.file.WriteAt(data, offset)
	return err
}

// awaitWrites waits for the writes that have begun. After it, a queue that had
// ended before the call changes the file no more.
func (d *disk) awaitWrites() {
	d.writing.Lock()
	defer d.writing.Unlock()
}

// sync makes the writes so far durable. Once it has failed it always fails: the
// system reports lost data to one fsync only, and lets the next succeed.
func (d *disk) sync() error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	if d.syncErr == nil && !d.readOnly {
		d.syncErr = d.file.Sync()
	}
	return d.syncErr
}
