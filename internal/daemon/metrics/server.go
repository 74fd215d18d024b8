package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	requestTimeout = 8 * time.Second // within Prometheus's default of 10
	maxScrapes     = 4               // each may run a counter command
)

// A Server is the HTTP endpoints on one address.
type Server struct {
	Address  string // as configured
	listener net.Listener
	http     http.Server
}

// Listen takes the address, and leaves answering to [Server.Serve].
func Listen(address string, source Source) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("metrics.listen: %w", err)
	}
	return &Server{Address: address, listener: listener, http: http.Server{
		Handler: handler(source), MaxHeaderBytes: 16 << 10, ConnState: new(roster).track,
		ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, IdleTimeout: 2 * time.Minute,
	}}, nil
}

// Serve answers until Close.
func (s *Server) Serve() error {
	if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close gives the address up, whether or not Serve was called.
func (s *Server) Close() {
	s.http.Close()
	s.listener.Close()
}

func handler(source Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{source}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// One odd row from a device must not cost the whole scrape.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError}))

	// Whoever can reach the address may ask, so the answers name no key or file.
	probe := func(path, failure string, ok func(context.Context) bool) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
			defer cancel()
			switch {
			case source.Alive(ctx) != nil:
				http.Error(w, "requests are not being read", http.StatusServiceUnavailable)
			case !ok(ctx):
				http.Error(w, failure+": run `p11accel status`", http.StatusServiceUnavailable)
			default:
				fmt.Fprintln(w, "ok")
			}
		})
	}
	probe("/livez", "", func(context.Context) bool { return true })
	probe("/readyz", "it can serve nothing", func(ctx context.Context) bool { return source.Status(ctx).Ready })
	probe("/healthz", "degraded", func(ctx context.Context) bool { return !source.Status(ctx).Degraded })
	return mux
}
