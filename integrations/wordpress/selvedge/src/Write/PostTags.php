<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Tags;

/**
 * The tags that a request's changes to one site's posts purge. It compares each post's row before the request
 * with its row now, so the order of the writes does not matter.
 */
final class PostTags
{
    private const TEXT_COLUMNS = ['post_content', 'post_excerpt', 'post_modified', 'comment_count'];
    private const LINK_COLUMNS = [
        'post_title', 'post_name', 'post_parent', 'post_author', 'post_password', 'post_mime_type', 'menu_order',
        'comment_status', 'ping_status',
    ];
    /** A change of one of these makes a post arrive in lists or leave them. */
    private const PLACE_COLUMNS = ['post_status', 'post_type', 'post_date'];
    private const UNSEEN_TYPES = ['revision', 'customize_changeset', 'user_request'];
    /** When more posts than this arrive or leave, the site is purged, in place of a query for each. */
    private const MAX_MOVED = 100;

    /** @var string[] */
    public array $tags = [];
    /** The whole site is to be purged, in place of the tags. */
    public bool $isSiteWide;
    /** @var array<string, true> Those of the posts whose rows or terms changed. */
    public array $types = [];
    /** @var array[] The public rows, old and new, of the posts that arrived or left. */
    private array $moved = [];
    /** @var int[] The term_taxonomy_id of each term that a public post gained or lost. */
    private array $terms = [];

    /** @param array<int, PostChange> $changes By post id. */
    public function __construct(array $changes)
    {
        global $wpdb;
        $ids = implode(',', array_keys($changes));
        $rows = $wpdb->get_results("SELECT * FROM $wpdb->posts WHERE ID IN ($ids)", ARRAY_A);
        $this->isSiteWide = (bool) $wpdb->last_error;
        $rows = array_column((array) $rows, null, 'ID');
        foreach ($changes as $id => $change) {
            $this->post($id, $change, $rows[$id] ?? null);
        }
        $this->isSiteWide = $this->isSiteWide || count($this->moved) > self::MAX_MOVED;
        if (!$this->isSiteWide) {
            $this->add(...Lists::tags($this->moved, $ids), ...self::byTermId($this->terms));
        }
    }

    /**
     * SQL may name a term by its own id, which on an old site can differ from its term_taxonomy_id.
     *
     * @param int[] $terms
     * @return string[]
     */
    private static function byTermId(array $terms): array
    {
        global $wpdb;
        $ids = implode(',', array_unique($terms));
        $sql = "SELECT term_id FROM $wpdb->term_taxonomy WHERE term_taxonomy_id IN ($ids)";
        return $ids === '' ? [] : preg_filter('/^/', 'in-', $wpdb->get_col($sql));
    }

    private function post(int $id, PostChange $change, ?array $after): void
    {
        $before = $change->hasBefore ? $change->before : $after;
        $differs = static fn(string $name): bool => (string) ($before[$name] ?? '') !== (string) ($after[$name] ?? '');
        $all = array_merge(self::TEXT_COLUMNS, self::LINK_COLUMNS, self::PLACE_COLUMNS);
        $columns = array_filter($all, $differs);
        if (!$columns && $change->wasCleaned && !$change->isExplained && $after) {
            // Something wrote it, and its old row is unknown. It may even have been public.
            [$columns, $before] = [$all, ['post_status' => 'publish'] + $after];
        }
        $isReal = static fn(?array $row): bool =>
            $row && $row['post_status'] !== 'auto-draft' && !in_array($row['post_type'], self::UNSEEN_TYPES, true);
        $rows = array_filter([$before, $after], $isReal);
        // Opening the editor for the first time makes a post of this type, with only a version and a marker.
        if (!$before && ($after['post_type'] ?? '') === 'wp_global_styles') {
            $rows = count((array) json_decode($after['post_content'], true)) > 2 ? $rows : [];
        }
        if (!$rows) {
            return;
        }
        $this->add(...$change->fieldTags);
        $hasChanged = $columns || $change->terms;
        if (!$hasChanged && !$change->listedKeys) {
            return;
        }
        $this->add('write-any');
        $hasChanged && $this->add("post-$id");
        array_diff($columns, self::TEXT_COLUMNS) && $this->add("link-$id");
        $change->terms && $this->add("meta-$id");
        foreach ($rows as $row) {
            $this->add("write-{$row['post_type']}", ...Tags::statuses([$row['post_status']]));
            if ($hasChanged) {
                $this->types[$row['post_type']] = true;
                $this->ofAnyStatus($row['post_type'], $columns);
                $this->add(Tags::slug((string) $row['post_name']));
            }
            $this->isSiteWide = $this->isSiteWide || in_array($row['post_type'], Tags::SITE_WIDE_TYPES, true);
            if ($row['post_name'] !== '' && array_intersect($columns, ['post_name', 'post_parent', 'post_status'])) {
                $this->add('paths');
            }
            if (in_array($row['post_status'], ['publish', 'inherit'], true)) {
                $this->lists($row, $columns, $change);
            }
        }
    }

    /**
     * For SQL that reads drafts too.
     *
     * @param string[] $columns Those that changed.
     */
    private function ofAnyStatus(string $type, array $columns): void
    {
        foreach (array_intersect($columns, self::PLACE_COLUMNS) ? [''] : preg_filter('/^/', '.', $columns) as $part) {
            $this->add("all-$type$part", "all-any$part");
        }
    }

    /** @param string[] $columns Those that changed. */
    private function lists(array $row, array $columns, PostChange $change): void
    {
        $this->add(...preg_filter('/^/', 'in-', $change->terms));
        array_push($this->terms, ...$change->terms);
        $change->terms && $this->add("{$row['post_type']}.terms", 'any.terms');
        foreach (array_keys($change->listedKeys) as $key) {
            $this->add(Tags::metaKey((string) $key));
        }
        $hasMoved = (bool) array_intersect($columns, self::PLACE_COLUMNS);
        if ($hasMoved) {
            $this->moved[] = $row;
        } else {
            foreach ($columns as $column) {
                $this->add("{$row['post_type']}.$column", "any.$column");
            }
        }
        if ($hasMoved || in_array('post_author', $columns, true)) {
            $this->add("by-{$row['post_author']}");
            $hasMoved || $this->add('authors', "authors-{$row['post_type']}");
        }
        if ($hasMoved || in_array('post_parent', $columns, true)) {
            $this->add("under-{$row['post_parent']}");
        }
    }

    private function add(string ...$tags): void
    {
        array_push($this->tags, ...$tags);
    }
}
