<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * The tags of the latest purges, from which a page tells whether a transient is older than its sources.
 *
 * It is one row of words with spaces. Each purge is a mark, with its time and its request, and then its tags.
 */
final class RecentPurges
{
    public const ROW = 'selvedge_purged';

    private const MAX_BYTES = 16 << 10;

    /** @var string[] Each begins with its mark. */
    private array $purges;
    /** @var array<int, array<string, int>> The words of those that have been needed, as keys. Most pages need few. */
    private array $words = [];
    /** Purges before this time have been dropped. */
    private float $start = 0;

    public function __construct(string $text)
    {
        if (strlen($text) >= self::MAX_BYTES) {
            $text = (string) strstr($text, ' @');
            $this->start = $text === '' ? INF : (float) substr($text, 2, 20);
        }
        $this->purges = array_slice(explode(' @', $text), 1);
    }

    public static function load(): self
    {
        return new self(OwnRows::get([self::ROW])[self::ROW] ?? '');
    }

    /**
     * Called before the purge is sent, so that the renders which it causes find it.
     *
     * @param string[] $tags
     */
    public static function add(array $tags): void
    {
        global $wpdb;
        $sql = "INSERT INTO {$wpdb->base_prefix}options (option_name, option_value, autoload) VALUES (%s, %s, 'no')"
            . ' ON DUPLICATE KEY UPDATE option_value = RIGHT(CONCAT(option_value, VALUES(option_value)), %d)';
        $purge = ' ' . implode(' ', ['@' . self::mark(microtime(true)), ...$tags]);
        $wpdb->query($wpdb->prepare($sql, self::ROW, substr($purge, -self::MAX_BYTES), self::MAX_BYTES));
    }

    /** A time, a slash, and what tells this request from others. */
    public static function mark(float $time): string
    {
        return sprintf('%.4F/%x', $time, crc32(getmypid() . ' ' . ($_SERVER['REQUEST_TIME_FLOAT'] ?? '')));
    }

    /**
     * Whether another request may have purged one of these since the mark was made. A request purges at its end,
     * so its own purge comes after the transients that it has made anew.
     *
     * @param string[] $tags
     */
    public function mayInclude(array $tags, string $mark): bool
    {
        if ((float) $mark < $this->start) {
            return true;
        }
        [$made, $request, $wanted] = [(float) $mark, strstr($mark, '/') . ' ', array_flip($tags)];
        foreach ($this->purges as $at => $purge) {
            if ((float) $purge >= $made && !str_contains($purge, $request)) {
                $this->words[$at] ??= array_flip(explode(' ', $purge));
                if (array_intersect_key($this->words[$at], $wanted)) {
                    return true;
                }
            }
        }
        return false;
    }
}
