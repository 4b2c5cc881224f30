package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
)

// The table is an array of slots, searched by linear probing:
//
//	checksum (4 bytes) | key length (2) | value length (2) | key | value
//
// A Read that overlaps a PUT can return parts of both versions. The checksum
// covers everything behind it, so the client notices and reads again.
const (
	slots      = 4096
	slotSize   = 2048
	headerSize = 8
	maxProbes  = 32 // how far a key may lie from its home slot
)

var errTorn = errors.New("the slot's checksum is wrong")

func hash(key string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(key))
	return h.Sum64()
}

// slotOffset returns where the probe'th candidate for key lies in the table.
func slotOffset(key string, probe int) int {
	return int((hash(key)/slots+uint64(probe))%slots) * slotSize
}

// encodeSlot returns the start of a slot, which is also a PUT request.
func encodeSlot(key, value string) ([]byte, error) {
	if key == "" {
		return nil, errors.New("the key is empty")
	}
	if n := len(key) + len(value); n > slotSize-headerSize {
		return nil, fmt.Errorf("key and value have %d bytes, and the limit is %d", n, slotSize-headerSize)
	}
	b := make([]byte, 4, headerSize+len(key)+len(value))
	b = binary.BigEndian.AppendUint16(b, uint16(len(key)))
	b = binary.BigEndian.AppendUint16(b, uint16(len(value)))
	b = append(append(b, key...), value...)
	binary.BigEndian.PutUint32(b, crc32.ChecksumIEEE(b[4:]))
	return b, nil
}

// decodeSlot returns an empty key for a slot that has never been used.
func decodeSlot(b []byte) (key, value string, err error) {
	if len(b) < headerSize {
		return "", "", errTorn
	}
	if binary.BigEndian.Uint64(b) == 0 {
		return "", "", nil
	}
	keyEnd := headerSize + int(binary.BigEndian.Uint16(b[4:]))
	end := keyEnd + int(binary.BigEndian.Uint16(b[6:]))
	if end > len(b) || binary.BigEndian.Uint32(b) != crc32.ChecksumIEEE(b[4:end]) {
		return "", "", errTorn
	}
	return string(b[headerSize:keyEnd]), string(b[keyEnd:end]), nil
}
