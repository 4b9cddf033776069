vcl 4.1;

import xkey;

backend origin {
    .host = "127.0.0.1";
    .port = "@{origin_port}";
}

sub vcl_recv {
    if (req.method == "PURGE") {
        return (synth(200, "Purged " + xkey.purge(req.http.xkey)));
    }
}
