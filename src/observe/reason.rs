//! Why an answer was not a plain hit, or was not stored: one row per reason, read by every view.

macro_rules! reasons {
    ($($name:ident $token:literal $cause:literal $remedy:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Reason { $(#[serde(rename = $token)] $name),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// As it stands in `Cache-Status`, logs and metric labels.
            pub fn token(self) -> &'static str {
                match self { $(Self::$name => $token),* }
            }

            pub fn cause(self) -> &'static str {
                match self { $(Self::$name => $cause),* }
            }

            /// The change that would make the answer a hit, if there is one.
            pub fn remedy(self) -> Option<&'static str> {
                Some(match self { $(Self::$name => $remedy),* }).filter(|remedy| !remedy.is_empty())
            }
        }
    };
}

reasons! {
    // The request keeps the cache out.
    Method "method" "Only GET and HEAD are answered from the cache."
        "If it only reads, set `cache_post` or `graphql` for the path.";
    RequestBody "request-body" "The request has a body, which the key does not cover."
        "Send a GET without a body. Under `cache_post`, send at most 64 KiB, and a POST without conditions.";
    GraphqlMutation "graphql-mutation" "The request is a GraphQL mutation, or does not show that it is none."
        "A persisted query is cached when it is sent by GET, or once this node has seen its text.";
    GraphqlPassed "graphql-passed"
        "The request is a GraphQL subscription or a batch, or it registers a persisted query, so the origin must see it."
        "Send each query by itself.";
    Upgrade "upgrade" "The request asks to switch protocols." "";
    Precondition "precondition" "The request has `If-Match` or `If-Unmodified-Since`, which only the origin may judge." "";
    ConnectionLogin "connection-login" "The client logs in by NTLM or Negotiate, so all that its connection gets may be personal." "";
    BypassRule "bypass-rule" "A rule with `bypass = true` matches the request." "Narrow or remove that rule.";
    BypassCookie "bypass-cookie" "A cookie of the request matches `bypass_cookies`."
        "Visitors without that cookie are served from the cache.";
    BypassHeader "bypass-header" "A header of the request matches `bypass_headers`."
        "Requests without that header are served from the cache.";
    BypassQuery "bypass-query" "A query parameter matches `bypass_query`."
        "URLs without that parameter are served from the cache.";
    RequestCookie "request-cookie" "The request has cookies that the origin may read, so its answer is its own."
        "A page to which the origin gives a lifetime is shared with visitors who have no session. `explain -H 'Cookie: ...'` shows whether a cookie changes the page.";
    RequestQuery "request-query" "This URL's last response could not be stored, so the origin was sent the parameters that `strip_query` removes, and the answer is this request's own."
        "Within two minutes, or at the first request without those parameters, the edge tries to store the page again.";
    Authorization "authorization" "The request has credentials, so its answer is its own."
        "If a header is only named like a key or a token, as one that a proxy in front adds may be, list it in `key_headers`.";
    UnusualHeader "unusual-header" "The origin gives no lifetime, and the request has a header that may have chosen the response."
        "List that header in `key_headers`, or have the origin name it in `Vary`. Only then give the response a lifetime.";
    Head "head" "A HEAD is forwarded as a HEAD, so there is no body to store." "Ask with a GET, as `curl -s -D - -o /dev/null` does.";
    Signed "signed" "The request's credentials may sign parts that a fetch for the store would change, so it is forwarded as it is." "";
    RequestNoStore "request-no-store" "The request says `Cache-Control: no-store`." "";
    ReadOnly "read-only" "The request's User-Agent matches `read_only_user_agents`." "";
    Draining "draining" "This process is stopping, and another may already have taken purges that it has not." "";
    OnlyIfCached "only-if-cached" "The request asks for a stored response only, and there is none." "";
    FileChanged "file-changed" "The file in `root` has changed since its copy was stored." "";

    // The response may not be stored.
    Private "private" "The origin marks the response `private`."
        "If it is the same for everyone, have the origin send `Cache-Control: public, max-age=60` instead.";
    NoStore "no-store" "The origin marks the response `no-store`."
        "Have the origin send a lifetime instead, such as `Cache-Control: s-maxage=60, stale-if-error=3600`.";
    NoCache "no-cache" "The origin marks the response `no-cache`, and gives no validator to check it by."
        "Have the origin send `ETag`, or a lifetime in place of `no-cache`.";
    SetCookie "set-cookie" "The response sets a cookie, which must not reach other visitors."
        "Stop the origin from setting it on this page.";
    SetsToken "sets-token" "A header of the response is named like a token or a session, which must not reach other visitors."
        "Stop the origin from sending it on this page, or remove it by `response_headers`.";
    OnResponse "on-response" "An `on_response` with `store = false` matches the response."
        "`explain` names it.";
    VaryStar "vary-star" "The response says `Vary: *`, so it matches no later request."
        "Have the origin name the headers that matter.";
    NoLifetime "no-lifetime" "The origin gives no lifetime, and no validator to check it by."
        "Have the origin send `Cache-Control: s-maxage=60, stale-if-error=3600`, or set `default_ttl` for the path.";
    Expired "expired" "The response is already stale on arrival, and has no validator to check it by."
        "Have the origin send a longer lifetime, or set `ttl` for the path.";
    Status "status" "Responses with this status are not stored unless the origin gives them a lifetime."
        "Have the origin send `Cache-Control: s-maxage=60, stale-if-error=3600` with it, or set `status_ttl`.";
    ContentType "content-type"
        "A rule for this file extension gives the lifetime, but the response is HTML or JSON."
        "Have the origin send the matching `Content-Type`, or a lifetime of its own.";
    Partial "partial" "The origin sent only the range that was asked for." "";
    EventStream "event-stream" "The response is a stream of events." "";
    TooLarge "too-large" "The body is larger than `cache.max_object`." "Raise `cache.max_object` and `cache.memory`.";
    HeadTooLarge "head-too-large" "The response has more than 20,000 tags or 512 KiB of headers."
        "Have the origin send fewer, broader tags.";
    UnreadableBody "unreadable-body"
        "The body could not be read for its tags or links, so no purge could find it: it is malformed, or over 8 MiB."
        "Check that it is what its `Content-Type` says, or turn off `find_tags`, `track_links` or `graphql` for the path.";
    FragmentFailed "fragment-failed" "The page has an ESI include that failed, or it is past a limit on ESI." "Run `selvedge explain` on the page to see each fragment. With onerror=\"continue\", a page is sent without one that fails.";
    GraphqlErrors "graphql-errors" "The GraphQL answer has `errors`, or no `data`." "";
    MemoryFull "memory-full" "Other downloads hold all the memory that is set aside for filling." "Raise `cache.memory`.";
    Purged "purged" "It was purged or changed while it was being fetched." "";
    Superseded "superseded" "A fetch that began later had already stored a newer copy." "";

    // The origin did not help.
    OriginUnreachable "origin-unreachable" "The origin could not be reached, or closed without a valid response."
        "Check that it runs at the address in `origins` or `php_fpm`; the edge's log has the error.";
    OriginHeadTooLarge "origin-head-too-large" "The origin's response has more than 12,000 header lines or 4 MiB of them."
        "Have the origin send fewer headers.";
    OriginTimeout "origin-timeout" "The origin did not connect within `origin_connect_timeout`, or did not answer within `origin_timeout`." "";
    OriginError "origin-error" "The origin answered with a server error." "Look for the error in the origin's own log.";
    OriginDown "origin-down" "Every origin is failing, so requests to them are paused." "";
    OriginBusy "origin-busy" "The origin has as many requests as it may, and the queue for it is full or too slow. Readers go before crawlers."
        "Raise `max_fetches`, `max_queue`, `max_transfers` or `max_streams`, or cache more.";
    UnknownPath "unknown-path" "The path has never answered well, and such paths have used up their share of the origin."
        "If it is a real page, ask again, warm it, or raise `unknown_path_share`.";
    TooManyWaiters "too-many-waiters" "Too many requests already wait for this response." "Raise `limits.waiters`.";
    RateLimited "rate-limited" "This client has sent too many requests to the origin." "";

    Overloaded "overloaded" "The edge itself is short of memory or file descriptors."
        "Raise `cache.visitor_memory` or the limit on open files; the edge's log says which.";

    // In a cluster.
    Peer "peer" "Another node of the cluster answered." "";
    Unconfirmed "unconfirmed" "This node is out of touch with its cluster, and its copy is too old to be sure of."
        "Restore its connection to NATS; `GET /cluster` has the fault.";

    // The edge answered by itself.
    Redirect "redirect" "The edge redirects this URL itself." "";
    Respond "respond" "The `respond` setting answers this URL." "";
    Maintenance "maintenance" "The site is under maintenance, so its origin is not asked." "Remove `maintenance = true` and reload.";
    Edge "edge" "The edge answers this request itself." "";
    Forbidden "forbidden" "This address may not ask for this URL."
        "Change `allow` or `deny`, or behind a proxy set `trusted_proxies`. `explain --client ADDRESS` asks as another visitor.";
    Unauthorized "unauthorized" "This URL needs a name and a password."
        "Send those of a user in `basic_auth`, as `explain --user NAME:PASSWORD` does.";
    LoginRefused "login-refused" "The login check of `forward_auth` does not let this request in, and this is its answer."
        "Send a member's cookies or credentials, as `explain -H 'Cookie: ...'` does.";
    LoginCheckFailed "login-check-failed" "The login check of `forward_auth` could not be reached or was too slow, so nobody is let in."
        "Check that it runs at its `url`; the edge's log has the error.";
    Preflight "preflight" "The request is a CORS preflight, which `cors` answers." "";
    TooManyPasswords "too-many-passwords" "Too many passwords are waiting to be checked." "";
    OutsidePrefix "outside-prefix" "The path has `..`, which could lead out of what `rewrite`, `redirect` or `root` allows." "";
    BucketMethod "bucket-method" "A bucket is only read, by GET or HEAD." "";
    NoObject "no-object" "The path names no object in the bucket." "If it is a folder, set `index`.";
    NoFile "no-file" "There is no such file." "Check `root`, `try_files` and `index`.";
    HiddenFile "hidden-file" "No such file is served."
        "Dotfiles, PHP source and backups are never sent. See also `deny_files`, `deny_scripts` and `php_fpm`.";
    KeptByRule "kept-by-rule" "No such file is served."
        "The path is another way to a file that a rule keeps back; `selvedge explain` names the rule.";
    LinkOutOfRoot "link-out-of-root" "The path is a symbolic link that leads out of the root." "Set `follow_symlinks = true`.";
    FileUnreadable "file-unreadable" "The edge has no permission to read this file."
        "Let the edge's user read the file, and enter each folder above it.";
    FileMethod "file-method" "A file is only read, by GET or HEAD." "";
    BadHost "bad-host" "The Host header is missing, repeated, malformed, or at odds with the URL." "";
    UnknownHost "unknown-host" "No site serves this host." "Add the name to a site's `hosts` and reload, or send one of those names in the Host header.";
    BadRequest "bad-request" "The request is malformed, or its length is ambiguous." "";
    RequestHeadTooLarge "request-head-too-large" "The request's head is larger than `limits.head_size`." "";
    UrlTooLong "url-too-long" "The URL is longer than `limits.url_length`." "";
    BodyTooLarge "body-too-large" "The request's body is larger than `request_body`." "";
    SlowBody "slow-body" "The request's body stalled for longer than `limits.body_timeout`." "";
    VisitorLeft "visitor-left" "The visitor left, or was dropped, before there was an answer." "";
    Loop "loop" "The request has already passed through this edge." "Point `origins` at the origin, not at the edge.";
}

impl Reason {
    /// Whether it is a root's answer. That is no failure, so no stale copy may stand in for it.
    pub fn is_about_file(self) -> bool {
        matches!(
            self,
            Self::NoFile
                | Self::HiddenFile
                | Self::KeptByRule
                | Self::LinkOutOfRoot
                | Self::FileUnreadable
                | Self::FileMethod
        )
    }
}

#[test]
fn the_manual_explains_every_detail() {
    let tokens = Reason::ALL.iter().map(|reason| format!("`{}`", reason.token()));
    assert_eq!(
        tokens.filter(|token| !include_str!("../../docs/caching.md").contains(token)).collect::<Vec<_>>(),
        [""; 0]
    );
}
