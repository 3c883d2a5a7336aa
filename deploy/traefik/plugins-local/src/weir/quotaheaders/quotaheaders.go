// Package quotaheaders is a Traefik middleware that moves headers from the request to the response.
package quotaheaders

import (
	"context"
	"net/http"
)

// Config names the headers.
type Config struct {
	Headers []string `json:"headers"`
}

// CreateConfig is called by Traefik.
func CreateConfig() *Config {
	return &Config{}
}

// New is called by Traefik.
func New(_ context.Context, next http.Handler, config *Config, _ string) (http.Handler, error) {
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		for _, name := range config.Headers {
			if value := request.Header.Get(name); value != "" {
				response.Header().Set(name, value)
				request.Header.Del(name)
			}
		}
		next.ServeHTTP(response, request)
	}), nil
}
