<?php

declare(strict_types=1);

namespace Selvedge;

use WP_Error;

/**
 * One call of an edge's admin API.
 */
final class Edge
{
    /** An editor waits for a purge, so that the page is new when they look at it, but no longer than this. */
    private const TIMEOUT_SECONDS = 2;

    /**
     * @param array<string, string[]> $selectors The body of POST /purge.
     * @return WP_Error|null Its code is "refused" if sending the same again cannot help.
     */
    public static function purge(string $edge, array $selectors): ?WP_Error
    {
        $token = Settings::token();
        $response = (new Http())->post("$edge/purge", [
            'headers' => ['Content-Type' => 'application/json'] + ($token ? ['Authorization' => "Bearer $token"] : []),
            'body' => wp_json_encode(array_filter($selectors)),
            'timeout' => self::TIMEOUT_SECONDS,
            'redirection' => 0,
        ]);
        $name = self::name($edge);
        if (is_wp_error($response)) {
            /* translators: 1: the edge's address, 2: an error */
            $message = __('%1$s cannot be reached: %2$s', 'selvedge');
            return new WP_Error('unreachable', sprintf($message, $name, $response->get_error_message()));
        }
        $status = (int) wp_remote_retrieve_response_code($response);
        $answer = json_decode(wp_remote_retrieve_body($response), true);
        // 202 is a fleet's answer when a node has yet to confirm. That node gets the purge from the fleet's log.
        if (in_array($status, [200, 202], true) && isset($answer['id'])) {
            return null;
        }
        if (!is_string($answer['error'] ?? null)) {
            /* translators: 1: the edge's address, 2: an HTTP status */
            $message = __('%1$s answered %2$d, and is not the admin API, whose port is 8081 by default', 'selvedge');
            return new WP_Error('wrong-server', sprintf($message, $name, $status));
        }
        if ($status === 401 && !$token) {
            $answer['error'] = __('it needs a token; enter one under Settings, Selvedge', 'selvedge');
        }
        /* translators: 1: the edge's address, 2: an HTTP status, 3: an error */
        $message = sprintf(__('%1$s answered %2$d: %3$s', 'selvedge'), $name, $status, $answer['error']);
        return new WP_Error(in_array($status, [400, 413], true) ? 'refused' : 'failed', $message);
    }

    /** Its URL without any password. */
    public static function name(string $edge): string
    {
        return (string) preg_replace('~//[^/]*@~', '//', $edge);
    }
}
