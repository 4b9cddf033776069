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

    /** @var string[] */
    private array $words;
    /** @var array<string, int> Where each word last stands. */
    private array $positions;
    /** Purges before this time have been dropped. */
    private float $start = 0;

    public function __construct(string $text)
    {
        if (strlen($text) >= self::MAX_BYTES) {
            $text = (string) strstr($text, ' @');
            $this->start = $text === '' ? INF : (float) substr($text, 2, 20);
        }
        $this->words = explode(' ', $text);
        $this->positions = array_flip($this->words);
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
        foreach (array_keys(array_intersect_key(array_flip($tags), $this->positions)) as $tag) {
            $position = $this->positions[$tag];
            while ($position > 0 && !str_starts_with($this->words[$position], '@')) {
                $position--;
            }
            $purge = substr($this->words[$position], 1);
            if ((float) $purge >= (float) $mark && strstr($purge, '/') !== strstr($mark, '/')) {
                return true;
            }
        }
        return false;
    }
}
