<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * Behind a web server that is not told of the edge, every visitor seems to have the edge's address. WordPress would
 * take two people's comments for one person's flood, and a plugin that limits logins would lock everyone out.
 */
final class Visitor
{
    /**
     * Not for a page that may be stored: what it showed to one address would be served to all.
     */
    public static function restoreAddress(): void
    {
        $named = filter_var($_SERVER['HTTP_X_REAL_IP'] ?? '', FILTER_VALIDATE_IP);
        if ($named !== false && self::isEdge((string) ($_SERVER['REMOTE_ADDR'] ?? ''))) {
            $_SERVER['REMOTE_ADDR'] = $named;
        }
    }

    /** Anyone else may have made the header up. Names are not looked up, since that would delay each request. */
    private static function isEdge(string $peer): bool
    {
        foreach (Settings::edges() as $url) {
            $host = trim((string) parse_url($url, PHP_URL_HOST), '[]');
            if (in_array($peer, $host === 'localhost' ? ['127.0.0.1', '::1'] : [$host], true)) {
                return true;
            }
        }
        return false;
    }
}
