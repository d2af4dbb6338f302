// Command app is the web server that the sample job runs. It answers with its
// version and address, after answering 503 for WARMUP.
package main

import (
	"cmp"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	// In a bridge network, LISTEN names the inner port.
	address := cmp.Or(os.Getenv("LISTEN"), os.Getenv("NOMAD_ADDR_http"))
	warmup, _ := time.ParseDuration(os.Getenv("WARMUP"))
	warm := time.Now().Add(warmup)
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if time.Now().Before(warm) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, "%s %s", os.Getenv("VERSION"), address)
	})
	if address == "" {
		log.Fatal("NOMAD_ADDR_http is not set")
	}
	log.Fatal((&http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: time.Minute}).ListenAndServe())
}
