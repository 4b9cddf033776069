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

    /** @var string[] In the order of their times. Each begins with its mark. */
    private array $purges;
    /** @var array<string, int>|null For each mark and tag, where it stands last among the words of all purges. */
    private ?array $places = null;
    /** Purges before this time have been dropped. */
    private float $start = 0;

    public function __construct(string $text)
    {
        if (strlen($text) >= self::MAX_BYTES) {
            $text = (string) strstr($text, ' @');
            $this->start = $text === '' ? INF : (float) substr($text, 2, 20);
        }
        $this->purges = array_slice(explode(' @', $text), 1);
        // All times have as many digits, and reading one as a number is costly.
        sort($this->purges, SORT_STRING);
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
        [$time, $request] = explode('/', $mark) + ['', ''];
        $later = \array_slice($this->purges, $this->firstSince($time));
        if (!$later) {
            return false;
        }
        $this->places ??= \array_flip(\explode(' ', \implode(' ', $this->purges)));
        $start = $this->places[\explode(' ', $later[0], 2)[0]];
        $others = null;
        foreach ($tags as $tag) {
            // Few tags pass this test, which spares the rest a search.
            if (($this->places[$tag] ?? -1) > $start) {
                $others ??= self::withoutRequest($later, $request);
                if (\str_contains($others, " $tag ")) {
                    return true;
                }
            }
        }
        return false;
    }

    /**
     * @param string[] $purges
     * @return string The words of those that other requests made, each with a space after it.
     */
    private static function withoutRequest(array $purges, string $request): string
    {
        $parts = \explode("/$request ", \implode(' @', $purges) . ' @');
        // Each part but the first begins with that request's tags, which end at the next mark.
        for ($at = 1; isset($parts[$at]); $at++) {
            $parts[$at] = \strstr(" $parts[$at]", ' @');
        }
        return \implode(' ', $parts);
    }

    /** The number of the first purge that is not before a time. */
    private function firstSince(string $time): int
    {
        [$low, $high] = [0, \count($this->purges)];
        while ($low < $high) {
            $middle = \intdiv($low + $high, 2);
            [$low, $high] = \strcmp($this->purges[$middle], $time) < 0 ? [$middle + 1, $high] : [$low, $middle];
        }
        return $low;
    }
}
