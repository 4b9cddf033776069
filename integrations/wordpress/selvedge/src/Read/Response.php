<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Settings;
use Selvedge\Tags;

/**
 * Holds a page back until it is complete, and then gives it its tags and its lifetime.
 */
final class Response
{
    /** Output beyond this is sent as it comes, so that a download does not fill memory. */
    private const MAX_BUFFERED = 4 << 20;
    private const FALLBACK = Tags::ALL . ' ' . Tags::UNKNOWN;
    /** Only the edge reads this. The second word tells it from a plugin's. */
    private const INCOMPLETE = 'no-store, selvedge-incomplete';
    /** Seconds for which a 404 or a permanent redirect is kept at most. */
    private const BRIEF_TTL = 60;

    private static bool $isCoresRedirect = false;

    private Watch $watch;
    private Device $device;
    private int $noCacheCalls = 0;
    private bool $hasOurLifetime = false;

    public static function mayBeCached(): bool
    {
        $isRead = in_array($_SERVER['REQUEST_METHOD'] ?? '', ['GET', 'HEAD'], true);
        return $isRead && PHP_SAPI !== 'cli' && !is_admin() && !wp_doing_cron() && !headers_sent();
    }

    /**
     * Whether the response so far is a view of a URL that the edge stores, though perhaps a logged-in visitor's. One
     * that a plugin redirects or keeps from caches is not, and may act, as a link that confirms an order does.
     */
    public static function isView(): bool
    {
        $status = http_response_code();
        if ($status !== 200) {
            return $status === 404 || ($status === 301 && self::$isCoresRedirect);
        } elseif (!self::isContent() || (defined('DONOTCACHEPAGE') && DONOTCACHEPAGE)) {
            return false;
        }
        // A personal page is always kept from caches, so its header says nothing.
        return self::isPersonal()
            ? (bool) did_filter('template_include')
            : !preg_grep('/no-cache|no-store|private/i', self::sent('Cache-Control'));
    }

    public static function begin(Watch $watch): void
    {
        $response = new self();
        $response->watch = $watch;
        $response->device = new Device();
        $callers = $watch->callers;
        add_filter('nocache_headers', static function ($headers) use ($response) {
            $response->noCacheCalls++;
            // A buffer that was opened before ours ends after it, and may still forbid storage.
            if ($response->hasOurLifetime && !headers_sent()) {
                header('Surrogate-Control: no-store', false);
            }
            return $headers;
        });
        add_filter('x_redirect_by', static function ($by) use ($callers) {
            self::$isCoresRedirect = $callers->includes(['redirect_canonical', 'wp_old_slug_redirect']);
            return $by;
        });
        // These stand if something sends the headers before the page is complete. The rest of it may yet be personal.
        self::sent('CDN-Cache-Control') || header('CDN-Cache-Control: ' . self::INCOMPLETE);
        header('Surrogate-Key: ' . self::FALLBACK, false);
        ob_start([$response, 'beforeOutput'], self::MAX_BUFFERED);
    }

    /** PHP calls this when our buffer is flushed, which is after every buffer that was opened later. */
    public function beforeOutput(string $output, int $phase): string
    {
        if (headers_sent()) {
            return $output;
        }
        $others = array_diff(self::sent('Surrogate-Key'), [self::FALLBACK]);
        $status = (int) http_response_code();
        $isComplete = ($phase & PHP_OUTPUT_HANDLER_FINAL) && did_action('shutdown');
        if ($isComplete && self::sent('CDN-Cache-Control') === [self::INCOMPLETE]) {
            header_remove('CDN-Cache-Control');
        }
        if (self::isPersonal()) {
            header_remove('Surrogate-Key');
            header('Cache-Control: no-cache, must-revalidate, max-age=0, no-store, private');
        } elseif ($status === 304) {
            // Nothing was rendered. Without the header, the edge keeps the tags that it has.
            header_remove('Surrogate-Key');
        } elseif ($isComplete) {
            // What a cart or a login form reads is not to count as read by pages.
            $isRefused = $status === 200 && preg_grep('/no-store|private/i', self::sent('Cache-Control'));
            // What makes a URL missing or moved is the absence of something, which no load shows.
            $tags = $isRefused ? [self::FALLBACK] : $this->watch->tags($status < 300);
            header('Surrogate-Key: ' . implode(' ', array_merge($others, $tags ?? [self::FALLBACK])));
            if ($tags === null) {
                header('Surrogate-Control: no-store', false);
            }
            $this->device->sendHeaders();
            $this->giveLifetime($status);
        }
        return $output;
    }

    private static function isPersonal(): bool
    {
        $query = $GLOBALS['wp_the_query'] ?? null;
        return (defined('DONOTCACHEPAGE') && DONOTCACHEPAGE)
            || !empty($GLOBALS['current_user']->ID)
            || self::showsTaxesByAddress()
            || preg_grep('/^comment_author_/', array_keys($_COOKIE))
            || ($query && ($query->is_preview || ($query->is_singular && !empty($query->post->post_password))));
    }

    /**
     * WooCommerce's other setting for this, "geolocation_ajax", is made for caches. It looks up no crawler's address,
     * but the page that a crawler gets is no more right for others.
     */
    private static function showsTaxesByAddress(): bool
    {
        return (did_filter('woocommerce_customer_default_location') || did_filter('woocommerce_geolocate_ip'))
            && get_option('woocommerce_default_customer_address') === 'geolocation';
    }

    /**
     * The edge removes `Surrogate-Control`, so no cache that a purge cannot reach keeps the page. It stores no answer
     * to a visitor's own cookies, but learns from this header that the page is worth fetching without them.
     */
    private function giveLifetime(int $status): void
    {
        // WordPress forbids storing a 404, and gives its redirects no lifetime, because it cannot purge them.
        // An old slug is a 404 before it is a redirect. A second call would be a plugin's wish, which stands.
        $isCores404 = $status !== 200 && $this->noCacheCalls === 1 && !empty($GLOBALS['wp_the_query']->is_404)
            && self::sent('Cache-Control') === [wp_get_nocache_headers()['Cache-Control'] ?? null];
        if (self::hasTerms('Surrogate-Control', 'CDN-Cache-Control', 'Pragma')) {
            return;
        }
        if (!$isCores404 && (self::hasTerms('Cache-Control') || self::sent('Expires'))) {
            return;
        }
        if ($status === 200 && self::isContent()) {
            $seconds = Settings::ttl();
        } elseif (($status === 404 && $isCores404) || ($status === 301 && self::$isCoresRedirect)) {
            $seconds = min(self::BRIEF_TTL, Settings::ttl() ?? self::BRIEF_TTL);
            $isCores404 && header('Cache-Control: no-cache');
        }
        if (isset($seconds)) {
            // The web server may yet add `no-store`, which PHP cannot see. A 404's `no-cache` is for browsers alone.
            $condition = $isCores404 ? '' : ', unless-forbidden';
            header("Surrogate-Control: max-age=$seconds$condition", false);
            $this->hasOurLifetime = true;
        }
    }

    /** A page, feed or sitemap, or one of WordPress's own REST routes. Nothing is known of plugins' endpoints. */
    private static function isContent(): bool
    {
        $route = $GLOBALS['wp']->query_vars['rest_route'] ?? null;
        return did_action('wp') || (is_string($route) && preg_match('~^/(wp/v2|oembed)/~', $route));
    }

    /** Whether one of these headers gives a lifetime or forbids storage. */
    private static function hasTerms(string ...$names): bool
    {
        $values = array_merge(...array_map([self::class, 'sent'], $names));
        return (bool) preg_grep('/max-?age|no-cache|no-store|private/i', $values);
    }

    /** @return string[] The values of a header so far. */
    private static function sent(string $name): array
    {
        return array_values(preg_filter("/^$name:\\s*/i", '', headers_list()));
    }
}
