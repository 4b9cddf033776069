<?php

declare(strict_types=1);

namespace Selvedge\Read;

/**
 * Keeps a page that calls `wp_is_mobile()` from the other kind of device. The edge sorts visitors into two kinds,
 * as that function does from WordPress 6.4.
 */
final class Device
{
    private bool $isMobileToEdge = false;
    private bool $disagrees = false;

    public function __construct()
    {
        add_filter('wp_is_mobile', function ($isMobile) {
            $hint = $_SERVER['HTTP_SEC_CH_UA_MOBILE'] ?? null;
            $this->isMobileToEdge = $hint === null ? (bool) $isMobile : $hint === '?1';
            return $isMobile;
        }, PHP_INT_MIN);
        add_filter('wp_is_mobile', function ($isMobile) {
            $this->disagrees = $this->disagrees || (bool) $isMobile !== $this->isMobileToEdge;
            return $isMobile;
        }, PHP_INT_MAX);
    }

    public function sendHeaders(): void
    {
        if (did_filter('wp_is_mobile')) {
            // The edge's name for the two kinds. Its preset assumes this of every page.
            header('Vary: Device', false);
        }
        if ($this->disagrees) {
            // An older WordPress or a plugin's filter chose the other kind's page, which would be stored as this one's.
            header('Surrogate-Control: no-store', false);
        }
    }
}
