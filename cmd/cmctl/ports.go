package main

import (
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/routing"
)

func (a *app) portsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ports",
		Short: "List the local network ports",
		Example: `  cmctl ports
  cmctl ports --json | jq -r 'select(.state == "up") | .name'`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			m, err := a.open(cmd.Context())
			if err != nil {
				return err
			}
			defer m.Close()
			ports, err := within(cmd.Context(), a, m.Ports)
			if err != nil {
				return err
			}
			table := ui.NewTable("PORT", "STATE", "MTU", "HARDWARE", "GID", "ADDRESSES")
			for _, p := range ports {
				a.out.Object(portObjectOf(p))
				gid := ""
				if !p.GID.IsZero() {
					gid = p.GID.String()
				}
				table.Row(p.Name, portState(p.State), p.MTU, p.HardwareAddr, gid, ui.List(p.Addrs))
			}
			a.out.Table(table)
			return nil
		},
	}
}

type portObject struct {
	Name         string               `json:"name"`
	Index        int                  `json:"index"`
	Type         routing.LinkType     `json:"type"`
	State        routing.PortState    `json:"state"`
	MTU          int                  `json:"mtu"`
	Addresses    []netip.Prefix       `json:"addresses"`
	HardwareAddr routing.HardwareAddr `json:"hardware_addr"`
	GID          routing.GID          `json:"gid"`
}

func portObjectOf(p routing.Port) *portObject {
	return &portObject{p.Name, p.Index, p.Type, p.State, p.MTU, append([]netip.Prefix{}, p.Addrs...), p.HardwareAddr, p.GID}
}

func portState(state routing.PortState) ui.Styled {
	switch state {
	case routing.PortUp:
		return ui.Good(string(state))
	case routing.PortNoCarrier:
		return ui.Warn(string(state))
	default:
		return ui.Bad(string(state))
	}
}
