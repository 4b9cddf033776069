<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Read\Page;
use Selvedge\Read\Tables;
use Selvedge\Sql\Shape;
use Selvedge\Tags;

/**
 * What one request's SQL has done to one table.
 */
final class TableChange
{
    /** After a key, it stands for those rows as a page that counts its renders in them needs them purged. */
    private const BUT_FOR_COUNTS = 'but for counts';

    public string $name;
    /** @var array<array{array<string, string|null>|null, array<string, string|null>|null}>|null As Snapshots gives. */
    public ?array $rows = null;
    /** No other row was written. */
    public bool $isComplete = false;
    /** The table's site, if it is one of WordPress's and was written with no hook. */
    public ?int $unhookedIn = null;

    public function __construct(string $name)
    {
        $this->name = $name;
    }

    /**
     * @param Shape[] $shapes The ways in which pages read the table.
     * @param Page|null $page The page whose render wrote it.
     * @return string[]
     */
    public function tags(array $shapes, ?Page $page): array
    {
        if ($shapes && !$this->isComplete) {
            return [Tags::table($this->name)];
        }
        $tags = [];
        foreach ($this->rows ?? [] as [$before, $after]) {
            foreach (Relevance::row($this->name, $before ?? $after ?? []) ? $shapes : [] as $shape) {
                foreach ($shape->keysChanged($before, $after) as $key) {
                    $tags[] = $key === Shape::ANY_KEY ? Tags::table($this->name) : Tags::rows($shape->name(), $key);
                    if ($page && $before && $after && self::isCount($before, $after)) {
                        $page->ignore(Tables::ROWS, Tables::name($shape, $key));
                        $page->read(Tables::ROWS, Tables::name($shape, $key . self::BUT_FOR_COUNTS));
                    } elseif ($key !== Shape::ANY_KEY) {
                        $tags[] = Tags::rows($shape->name(), $key . self::BUT_FOR_COUNTS);
                    }
                }
            }
        }
        return array_values(array_unique($tags));
    }

    /**
     * Whether numbers and times have gone up, and nothing else has changed.
     *
     * @param array<string, string|null> $before
     * @param array<string, string|null> $after
     */
    private static function isCount(array $before, array $after): bool
    {
        foreach (Shape::changedColumns($before, $after) as $column) {
            if (!preg_match('/^\d[\d :-]*$/', (string) $after[$column]) || $after[$column] < $before[$column]) {
                return false;
            }
        }
        return true;
    }
}
