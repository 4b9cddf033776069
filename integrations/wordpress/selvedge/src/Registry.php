<?php

declare(strict_types=1);

namespace Selvedge;

use Selvedge\Sql\Shape;

/**
 * The names of the options, fields, transients and tables that pages have read. A write to any other purges
 * nothing. What nearly every page reads is only noted here, since its tags would not fit a header.
 *
 * It is one row of the options table, a name to a line, to which SQL appends so that no request loses another's.
 *
 * A write may be judged unread while the first page that reads it is being rendered. So a writer leaves the time
 * before it looks, a reader leaves the time when it adds names, and a page that overlaps both is not stored.
 */
final class Registry
{
    /** The number changes whenever stored pages have tags that this version would not purge. */
    public const NAMES_ROW = 'selvedge_reads_1';
    public const CHECKED_ROW = 'selvedge_checked';
    /** Fired by a page that finds it missing or full. */
    public const UNUSABLE_ACTION = 'selvedge_registry_unusable';

    /** Pages have a tag of their own for it. */
    public const TAGGED = 'tagged';
    /** Pages have only the tag of its site, post, term or user. */
    public const UNTAGGED = 'untagged';
    /** Lists are chosen or sorted by this field. */
    public const LISTED = 'listed';
    /** A render has rewritten it. */
    public const REWRITTEN = 'rewritten';

    private const MAX_BYTES = 256 << 10;

    /** @var array<string, string> Every row that was read with it. */
    public array $rows;
    /** @var array<string, int> */
    private array $names;
    private ?string $text;
    private float $checkedAt;

    /** @param string ...$otherRows More of the plugin's rows, which are read by the same query. */
    public static function load(string ...$otherRows): self
    {
        $values = OwnRows::get([self::NAMES_ROW, self::CHECKED_ROW, ...$otherRows]);
        if ($GLOBALS['wpdb']->last_error) {
            throw new \RuntimeException('the names that pages read cannot be loaded');
        }
        $registry = new self();
        $registry->rows = $values;
        $registry->text = $values[self::NAMES_ROW] ?? null;
        $registry->names = array_flip(explode("\n", $registry->text ?? ''));
        $registry->checkedAt = (float) ($values[self::CHECKED_ROW] ?? 0);
        return $registry;
    }

    /** For a request that is about to decide what its writes purge. */
    public static function loadForWrites(): self
    {
        global $wpdb;
        $sql = "UPDATE {$wpdb->base_prefix}options SET option_value = %s WHERE option_name = %s AND option_value < %s";
        $now = self::now();
        $wpdb->query($wpdb->prepare($sql, $now, self::CHECKED_ROW, $now));
        return self::load();
    }

    /** Every page must be purged after this. */
    public static function clear(): void
    {
        OwnRows::put([self::NAMES_ROW => '', self::CHECKED_ROW => self::now()]);
    }

    /** The line for a name. Numbers and hashes are left out, so that a name for each post or visitor is one line. */
    public static function line(string $how, string $kind, string $name): string
    {
        // So is whatever could be taken for the end of a line, or for a time.
        return "$how $kind " . preg_replace('/[a-f\d]{12,}|\d+|[^ -?A-~]+/', '0', substr($name, 0, 191));
    }

    public static function shapeLine(string $shape): string
    {
        return "rows $shape";
    }

    public function exists(): bool
    {
        return $this->text !== null;
    }

    public function isFull(): bool
    {
        return strlen($this->text ?? '') > self::MAX_BYTES;
    }

    public function has(string $how, string $kind, string $name): bool
    {
        return !$this->without($how, $kind, [$name]);
    }

    /**
     * @param string[] $names
     * @return string[] Those that it lacks.
     */
    public function without(string $how, string $kind, array $names): array
    {
        $missing = [];
        $start = "$how $kind ";
        foreach ($names as $name) {
            if (!isset($this->names[$start . $name]) && !isset($this->names[self::line($how, $kind, $name)])) {
                $missing[] = $name;
            }
        }
        return $missing;
    }

    /** @return Shape[] */
    public function shapes(string $table): array
    {
        preg_match_all('/^rows (' . preg_quote($table, '/') . ' .*)$/mi', $this->text ?? '', $found);
        return array_map([Shape::class, 'named'], array_unique($found[1]));
    }

    /**
     * @param string[] $lines
     * @return bool Whether every write since `$start` has been judged with these lines known.
     */
    public function add(array $lines, float $start): bool
    {
        global $wpdb;
        $new = array_diff_key(array_flip($lines), $this->names);
        if (!$new) {
            $lastAdded = strrchr($this->text ?? '', '@');
            return $this->checkedAt < $start || (float) substr($lastAdded ?: '@0', 1) < $start;
        } elseif (!$this->exists() || $this->isFull()) {
            return false;
        }
        $sql = "UPDATE {$wpdb->base_prefix}options SET option_value = CONCAT(option_value, %s) WHERE option_name = %s";
        $more = implode("\n", array_keys($new)) . "\n@" . self::now() . "\n";
        return $wpdb->query($wpdb->prepare($sql, $more, self::NAMES_ROW)) && self::load()->checkedAt < $start;
    }

    /** With a fixed number of digits, so that SQL can compare two as text. */
    private static function now(): string
    {
        return sprintf('%.6F', microtime(true));
    }
}
