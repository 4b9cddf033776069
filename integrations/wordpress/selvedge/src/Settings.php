<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * Where the edges are. A constant in wp-config.php wins over the settings page.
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

    public static function saved(string $name): string
    {
        return (string) (get_site_option(self::OPTION, [])[$name] ?? '');
    }
}
