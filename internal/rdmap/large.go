package rdmap

import (
	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// This file has large segments: FPDUs of up to 64 KiB, whatever the MSS.
//
// The payload of a long Send or Write is not staged. It leaves a gap, and the driver
// writes it from the request's buffer. What the stream does not take at once is copied
// after all, so between writes nothing refers to that buffer. A Read Response is always
// staged, since its region may change between the CRC and the write.

// largeFPDU is the longest FPDU without padding that RFC 5044 allows.
const largeFPDU = (wire.MaxMULPDU + wire.FramingLen) &^ 3

// MaxGaps bounds the gaps in a batch. A payload of less than minGap is cheaper to copy.
const (
	MaxGaps = MaxOutput / minGap
	minGap  = 16 << 10
)

// fpduSize returns the size that an FPDU is to fit.
func (c *Conn) fpduSize() int {
	if c.tx.large {
		return largeFPDU
	}
	return c.host.MSS()
}

// leavesGap reports whether the next n bytes of data are to stay where they are.
func (tx *transmitter) leavesGap(n int, data *vector) bool {
	return tx.large && n >= minGap && n <= len(data.head) && !tx.responding && !tx.Markers
}

func (tx *transmitter) stageAround(h *wire.Header, payload []byte) {
	fpdus, gap := tx.AppendAround(tx.staging.B, h, payload)
	tx.staging.B, tx.gaps = fpdus, append(tx.gaps, gap)
}

// fillGaps makes the rest of the batch independent of the requests' buffers.
func (c *Conn) fillGaps() {
	tx := &c.tx
	if err := buffer.Guard(tx.batch.FillGaps); err != nil { // not even a Terminate can follow a part of an FPDU
		tx.err = c.failure(cmerr.Invalid, "while sending: %v", err)
		tx.dropStaging()
		c.Abort(tx.err)
	}
	tx.dropGaps()
}

func (tx *transmitter) dropGaps() {
	clear(tx.gaps)
	tx.gaps, tx.batch.Gaps = tx.gaps[:0], nil
}
