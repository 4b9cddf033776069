<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * Sends purges, and keeps those that fail until they succeed. Each kept purge is a row of its own in the
 * options table, since two requests that changed one option could lose each other's.
 */
final class Outbox
{
    public const RETRY_EVENT = 'selvedge_retry';

    private const ROW_PREFIX = 'selvedge_kept_';
    private const RETRY_SECONDS = 15;
    /** A purge of more than this purges everything instead. */
    private const MAX_SELECTORS = 20000;

    /**
     * Sends a purge to every edge, together with whatever is kept for that edge.
     *
     * @param array<string, string[]> $selectors
     * @return string[] What went wrong.
     */
    public static function send(array $selectors): array
    {
        $kept = self::kept();
        $edges = Settings::edges();
        $errors = [];
        foreach ($edges as $edge) {
            $purge = $selectors;
            foreach ($kept as $row) {
                $purge = $row['edge'] === md5($edge) ? array_merge_recursive($purge, $row['selectors']) : $purge;
            }
            $purge = array_map(static fn(array $list): array => array_values(array_unique($list)), $purge);
            $count = array_sum(array_map('count', $purge));
            $purge = $count > self::MAX_SELECTORS ? ['tags' => [Tags::ALL]] : $purge;
            $error = $count > 0 ? Edge::purge($edge, $purge) : null;
            if ($error && $error->get_error_code() === 'refused') {
                $purge = ['tags' => [Tags::ALL]];
                $error = Edge::purge($edge, $purge);
            }
            if ($error) {
                $errors[] = $error->get_error_message();
                self::keep($edge, $purge, $error->get_error_message()) || $kept = self::without($kept, $edge);
            }
        }
        // Only now, so that a purge is always either kept or delivered.
        self::discard($kept);
        if ($errors && !wp_next_scheduled(self::RETRY_EVENT)) {
            wp_schedule_single_event(time() + self::RETRY_SECONDS, self::RETRY_EVENT);
        }
        return $errors;
    }

    public static function isDue(): bool
    {
        $tried = array_column(self::kept(), 'tried');
        return $tried && (wp_doing_cron() || min($tried) <= time() - self::RETRY_SECONDS);
    }

    /** @return array<string, array{edge: string, selectors: array<string, string[]>, error: string, tried: int}> */
    public static function kept(): array
    {
        global $wpdb;
        $sql = "SELECT option_name, option_value FROM {$wpdb->base_prefix}options WHERE option_name LIKE %s";
        $rows = $wpdb->get_results($wpdb->prepare($sql, $wpdb->esc_like(self::ROW_PREFIX) . '%'), ARRAY_A);
        $texts = array_column((array) $rows, 'option_value', 'option_name');
        return array_filter(array_map(static fn(string $text): ?array => json_decode($text, true), $texts));
    }

    /** @param array<string, array> $rows */
    public static function discard(array $rows): void
    {
        global $wpdb;
        foreach (array_keys($rows) as $name) {
            $wpdb->delete("{$wpdb->base_prefix}options", ['option_name' => $name]);
        }
    }

    /** @param array<string, string[]> $selectors */
    private static function keep(string $edge, array $selectors, string $error): bool
    {
        global $wpdb;
        $row = ['edge' => md5($edge), 'selectors' => $selectors, 'error' => $error, 'tried' => time()];
        return (bool) $wpdb->insert("{$wpdb->base_prefix}options", [
            'option_name' => self::ROW_PREFIX . bin2hex(random_bytes(8)),
            'option_value' => wp_json_encode($row),
            'autoload' => 'no',
        ]);
    }

    /**
     * @param array<string, array> $rows
     * @return array<string, array>
     */
    private static function without(array $rows, string $edge): array
    {
        return array_filter($rows, static fn(array $row): bool => $row['edge'] !== md5($edge));
    }
}
