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
            $counts = $page && $before && $after ? self::raisedCounts($before, $after) : [];
            foreach (Relevance::row($this->name, $before ?? $after ?? []) ? $shapes : [] as $shape) {
                foreach ($shape->keysChanged($before, $after, (bool) $counts) as $key) {
                    $tags[] = $key === Shape::ANY_KEY ? Tags::table($this->name) : Tags::rows($shape->name(), $key);
                    if ($page && $counts && in_array(Tables::name($shape, $key), $page->names(Tables::ROWS), true)) {
                        // With that tag, the page would purge itself at each render.
                        $page->ignore(Tables::ROWS, Tables::name($shape, $key));
                        $page->read(Tables::ROWS, Tables::name($shape->butForCounts($counts), $key));
                    }
                }
            }
        }
        return array_values(array_unique($tags));
    }

    /**
     * @param array<string, string|null> $before
     * @param array<string, string|null> $after
     * @return string[] The columns whose numbers or times have gone up, if nothing else has changed.
     */
    private static function raisedCounts(array $before, array $after): array
    {
        $columns = Shape::changedColumns($before, $after);
        foreach ($columns as $column) {
            if (!preg_match('/^\d[\d :-]*$/', (string) $after[$column]) || $after[$column] < $before[$column]) {
                return [];
            }
        }
        return $columns;
    }
}
