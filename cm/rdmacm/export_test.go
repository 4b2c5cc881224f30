package rdmacm

const MaxUnread = maxUnread

// Unread lets a test wait for events without reading them.
func (ch *EventChannel) Unread() (n int) {
	ch.edit(func() { n = len(ch.queue) })
	return n
}
