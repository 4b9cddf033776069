vcl 4.1;

backend origin {
    .host = "127.0.0.1";
    .port = "@{origin_port}";
}

# Hit-for-pass is cheaper than the default hit-for-miss, which makes an object for every answer.
sub vcl_backend_response {
    set beresp.do_esi = beresp.http.Surrogate-Control ~ "ESI/1.0";
    if (beresp.http.Cache-Control ~ "private") {
        return (pass(1h));
    }
}
