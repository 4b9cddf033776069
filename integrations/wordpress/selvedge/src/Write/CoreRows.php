<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Read\Sources;
use Selvedge\Read\Transients;
use Selvedge\Sql\Shape;
use Selvedge\Tags;

/**
 * Takes a plugin's own SQL on WordPress's tables for the writes that WordPress's hooks would have reported.
 */
final class CoreRows
{
    private const TABLES = [
        'posts', 'postmeta', 'terms', 'term_taxonomy', 'term_relationships', 'termmeta', 'comments', 'commentmeta',
        'users', 'usermeta', 'options',
    ];

    private Changes $changes;

    public function __construct(Changes $changes)
    {
        $this->changes = $changes;
    }

    /** WordPress's name for one of the current site's tables. */
    public static function name(string $table): ?string
    {
        foreach (self::TABLES as $name) {
            if ($GLOBALS['wpdb']->$name === $table) {
                return $name;
            }
        }
        return null;
    }

    public function written(TableChange $table): void
    {
        $name = (string) self::name($table->name);
        if ($table->rows === null) {
            $isShared = $name === 'users' || $name === 'usermeta';
            $isShared ? $this->changes->everything('table', $table->name) : $this->changes->site('table', $table->name);
            return;
        }
        foreach ($table->rows as [$before, $after]) {
            if ($name === 'posts') {
                $this->post($before, $after);
            } elseif ($before !== $after) {
                $columns = $before && $after ? Shape::changedColumns($before, $after) : [];
                foreach (array_filter([$before, $after]) as $row) {
                    $this->row($name, $row, $columns);
                }
            }
            if ($name === 'options' && $before && !$after) {
                self::forgetSources((string) $before['option_name']);
            }
        }
    }

    /** Those of a transient that is deleted would stay for up to a year. */
    private static function forgetSources(string $option): void
    {
        if (preg_match(Transients::OPTION, $option, $parts) && !str_contains($option, 'transient_timeout_')) {
            Sources::forget(Transients::id(Transients::name($parts[1], $parts[2]), Tags::prefix()));
        }
    }

    /**
     * @param array<string, string|null>|null $before
     * @param array<string, string|null>|null $after
     */
    private function post(?array $before, ?array $after): void
    {
        $id = (int) ($before['id'] ?? $after['id'] ?? 0);
        $change = $this->changes->post($id);
        if (!$before) {
            $change->before = null;
        } elseif (!$change->isExplained || !$change->hasBefore) {
            $change->before = ['ID' => $id] + $before;
        } elseif ($change->before && $after) {
            // WordPress wrote it too. Whichever came first knows the old value of the columns that it changed.
            $change->before = array_diff_assoc($before, $after) + $change->before;
        }
        $change->hasBefore = true;
        $change->isExplained = true;
    }

    /**
     * @param array<string, string|null> $row
     * @param string[] $columns Those that changed, if it was updated.
     */
    private function row(string $table, array $row, array $columns): void
    {
        $objects = new Objects($this->changes);
        switch ($table) {
            case 'postmeta':
            case 'termmeta':
            case 'usermeta':
                $type = substr($table, 0, -strlen('meta'));
                $this->changes->named->field($type, (int) $row["{$type}_id"], (string) $row['meta_key']);
                break;
            case 'options':
                preg_match(Transients::OPTION, (string) $row['option_name'], $parts)
                    ? $this->changes->named->transient(Transients::name($parts[1], $parts[2]))
                    : $this->changes->named->option((string) $row['option_name']);
                break;
            case 'term_relationships':
                $this->changes->post((int) $row['object_id'])->terms[] = (int) $row['term_taxonomy_id'];
                break;
            case 'terms':
            case 'term_taxonomy':
                $columns === ['count']
                    ? $objects->termCount((int) $row['term_id'], (string) $row['taxonomy'], $row['count'] === '0')
                    : $objects->termRow($row);
                break;
            case 'comments':
                $row['comment_approved'] === '1' && $objects->commentsOf((int) $row['comment_post_id']);
                break;
            case 'commentmeta':
                $objects->commentText((int) $row['comment_id']);
                break;
            default:
                $isLoginOnly = $columns && !array_diff($columns, ['user_pass', 'user_activation_key']);
                $isLoginOnly || $objects->user((int) $row['id']);
        }
    }
}
