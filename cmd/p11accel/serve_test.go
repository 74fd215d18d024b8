package main

import "testing"

func TestServeChoosesItsSocketAsClientsDo(t *testing.T) {
	for _, c := range []struct{ flag, variable, want string }{
		{"/flag", "/variable", "/flag"}, {"", "/variable", "/variable"},
		{"", "", ""}, // left for socket activation
	} {
		t.Setenv("P11ACCEL_SOCKET", c.variable)
		cfg, err := new(serveFlags).load(&globals{socket: c.flag})
		if err != nil {
			t.Fatal(err)
		}
		if cfg.Socket != c.want {
			t.Errorf("%+v gave %q", c, cfg.Socket)
		}
	}
}
