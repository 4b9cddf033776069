<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * Where the edges are, and how long they keep a page. A constant in wp-config.php wins over the settings page.
 */
final class Settings
{
    public const OPTION = 'selvedge';

    public static function url(): string
    {
        return defined('SELVEDGE_URL') ? (string) SELVEDGE_URL : self::saved('url');
    }

    public static function token(): string
    {
        return trim(defined('SELVEDGE_TOKEN') ? (string) SELVEDGE_TOKEN : self::saved('token'));
    }

    /** @return string[] The URL of each admin API, without a final slash. */
    public static function edges(): array
    {
        $complete = static function (string $url): string {
            $url = (string) preg_replace('~(/purge)?/*$~', '', $url);
            return strpos($url, '://') === false ? "http://$url" : $url;
        };
        $urls = preg_split('/[\s,]+/', self::url(), -1, PREG_SPLIT_NO_EMPTY) ?: [];
        return array_values(array_unique(array_map($complete, $urls)));
    }

    /** The seconds for which the edge may keep the page that has been rendered. Null leaves that to its settings. */
    public static function ttl(): ?int
    {
        $seconds = apply_filters('selvedge_ttl', defined('SELVEDGE_TTL') ? SELVEDGE_TTL : HOUR_IN_SECONDS);
        return is_numeric($seconds) ? max(0, (int) $seconds) : null;
    }

    public static function saved(string $name): string
    {
        return (string) (get_site_option(self::OPTION, [])[$name] ?? '');
    }
}
