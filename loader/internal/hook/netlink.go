package hook

import (
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// request asks rtnetlink on a socket of its own: a driver's reason for a refusal
// comes only in an extended acknowledgement, for which the library's sockets have
// just a global switch.
func request(kind, flags int, parts ...nl.NetlinkRequestData) ([][]byte, error) {
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if err := socket.SetExtAck(true); err != nil {
		return nil, err
	}
	r := nl.NewNetlinkRequest(kind, flags)
	r.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	for _, part := range parts {
		r.AddData(part)
	}
	return r.Execute(unix.NETLINK_ROUTE, 0)
}

func linkMessage(index int) *nl.IfInfomsg {
	message := nl.NewIfInfomsg(unix.AF_UNSPEC)
	message.Index = int32(index)
	return message
}
