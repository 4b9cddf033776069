<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * Counts the purges that each option, field, table or kind of content has caused, for the settings page.
 * Two requests at once may lose a count.
 */
final class Causes
{
    public const ROW = 'selvedge_causes';

    private const MAX_CAUSES = 100;
    private const MAX_NAME_BYTES = 100;
    private const PERIOD_SECONDS = 7 * 86400;

    /** @param array<string, bool> $causes Whether each purged all pages, by its kind, a space and its name. */
    public static function count(array $causes): void
    {
        OwnRows::put([self::ROW => (string) wp_json_encode(self::added(self::counted(), $causes))]);
    }

    /** @return array{since: int, causes: array<string, array{purges: int, all: bool}>} The most frequent first. */
    public static function counted(): array
    {
        $saved = json_decode(OwnRows::get([self::ROW])[self::ROW] ?? '', true);
        $isCurrent = ($saved['since'] ?? 0) > time() - self::PERIOD_SECONDS;
        return $isCurrent ? $saved : ['since' => time(), 'causes' => []];
    }

    /**
     * @param array{since: int, causes: array<string, array{purges: int, all: bool}>} $counted
     * @param array<string, bool> $causes
     * @return array{since: int, causes: array<string, array{purges: int, all: bool}>}
     */
    private static function added(array $counted, array $causes): array
    {
        $new = [];
        foreach (array_slice($causes, 0, self::MAX_CAUSES) as $cause => $purgedAll) {
            $cause = substr($cause, 0, self::MAX_NAME_BYTES);
            $new[$cause] = ['purges' => ($counted['causes'][$cause]['purges'] ?? 0) + 1, 'all' => $purgedAll];
        }
        // The rarest of the old make room, so that a new cause can always rise.
        $all = array_slice($new + $counted['causes'], 0, self::MAX_CAUSES);
        uasort($all, static fn(array $one, array $other): int => $other['purges'] <=> $one['purges']);
        return ['since' => $counted['since'], 'causes' => $all];
    }
}
