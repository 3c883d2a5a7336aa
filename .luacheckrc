max_line_length = 160
files["src/store/redis"] = { std = "lua51", read_globals = { "ARGV", "KEYS", "redis", "struct" } }
files["deploy/haproxy"] = { std = "lua53", read_globals = { "core" } }
