<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Sql\Select;
use Selvedge\Sql\Shape;
use Selvedge\Tags;

/**
 * Notes what a theme's or a plugin's SQL reads. WordPress's posts have tags that know a draft from a public post.
 * Any other table is noted by its Shape.
 */
final class Tables
{
    /** The kind of read. Its names are those of `name()`. */
    public const ROWS = 'rows';

    private const POST_COLUMNS = [
        'post_title', 'post_name', 'post_parent', 'post_author', 'post_password', 'post_mime_type', 'post_content',
        'post_excerpt', 'post_modified', 'menu_order', 'comment_count', 'comment_status', 'ping_status',
    ];

    private Page $page;

    public function __construct(Page $page)
    {
        $this->page = $page;
    }

    public static function name(Shape $shape, string $key): string
    {
        return $shape->name() . "\t$key";
    }

    /** @return string[] The tables that a statement of WordPress's own joins, beyond these. */
    public static function beyond(string $sql, string ...$known): array
    {
        preg_match_all('/\b(?:FROM|JOIN)\s+`?(\w+)/i', $sql, $found);
        return array_diff($found[1], $known);
    }

    public function read(string $sql): void
    {
        global $wpdb;
        $select = new Select($sql);
        $types = [];
        $hasStatuses = true;
        foreach ($select->tables as ['table' => $table, 'values' => $values]) {
            if ($table === $wpdb->posts) {
                $this->page->add(...self::postTags($values, $select->columns));
                $types = array_merge($types, $values['post_type'] ?? ['any']);
                $hasStatuses = $hasStatuses && isset($values['post_status']);
            }
        }
        // Beside posts of a certain status, the terms and fields that are read are taken to be theirs.
        $isOfPosts = $types && $hasStatuses;
        foreach ($select->tables as ['table' => $table, 'values' => $values, 'query' => $query]) {
            if ($isOfPosts && $table === $wpdb->term_relationships) {
                $terms = $values['term_taxonomy_id'] ?? self::joinedTerms($select, $query);
                $terms
                    ? $this->page->addEach('in-', array_map('intval', $terms))
                    : $this->page->add(...preg_filter('/$/', '.terms', array_map('rawurlencode', $types)));
            } elseif ($isOfPosts && $table === $wpdb->postmeta && isset($values['meta_key'])) {
                $this->listedFields('post', $values['meta_key']);
                $this->page->add(...array_map([Tags::class, 'metaKey'], $values['meta_key']));
            } elseif ($table !== $wpdb->posts) {
                $this->rows($table, $values, $select->columns);
            }
        }
    }

    /** Notes the tables that a plugin has joined to a query of WordPress's, whose own are those given. */
    public function readJoined(string $sql, string ...$own): void
    {
        if (!self::beyond($sql, ...$own)) {
            return;
        }
        $select = new Select($sql);
        foreach ($select->tables as ['table' => $table, 'values' => $values]) {
            if (!in_array($table, $own, true)) {
                // A star there stands for the columns of WordPress's table.
                $takesAll = !preg_match('/^\s*SELECT[\w\s]*\b(?:' . implode('|', $own) . ')\.\*\s+FROM/', $sql);
                $this->rows($table, $values, $takesAll ? $select->columns : array_diff($select->columns, ['*']));
            }
        }
    }

    /** @param string[] $keys The fields by which a list is chosen or sorted. An empty key stands for any. */
    public function listedFields(string $type, array $keys): void
    {
        foreach ($keys as $key) {
            $this->page->read(Fields::LISTED, "$type $key");
        }
    }

    /**
     * @param array<string, string[]> $values
     * @param string[] $columns
     */
    private function rows(string $table, array $values, array $columns): void
    {
        [$shape, $keys] = Shape::ofRead($table, $values, $columns);
        foreach ($keys as $key) {
            $this->page->read(self::ROWS, self::name($shape, $key));
        }
    }

    /** @return string[] The ids of the terms to which a query holds the one set of relationships that it joins. */
    private static function joinedTerms(Select $select, int $query): array
    {
        global $wpdb;
        $joined = [];
        foreach ($select->tables as $mention) {
            if ($mention['query'] === $query) {
                $joined[$mention['table']][] = $mention['values'];
            }
        }
        $terms = $joined[$wpdb->term_taxonomy] ?? [];
        return count($joined[$wpdb->term_relationships]) === 1 && count($terms) === 1 ? $terms[0]['term_id'] ?? [] : [];
    }

    /**
     * @param array<string, string[]> $values Those to which a statement holds the columns of the posts table.
     * @param string[] $columns
     * @return string[]
     */
    private static function postTags(array $values, array $columns): array
    {
        $types = array_map('rawurlencode', $values['post_type'] ?? ['any']);
        if (isset($values['id'])) {
            return preg_filter('/^/', 'post-', array_map('intval', $values['id']));
        }
        $columns = str_replace('_gmt', '', $columns);
        $takesAll = in_array('*', $columns, true);
        if (isset($values['post_status'])) {
            $tags = array_merge(preg_filter('/^/', 'list-', $types), Tags::statuses($values['post_status']));
            $scopes = $types;
        } elseif ($takesAll) {
            return preg_filter('/^/', 'write-', $types);
        } else {
            $tags = $scopes = preg_filter('/^/', 'all-', $types);
        }
        foreach ($takesAll ? self::POST_COLUMNS : array_intersect(self::POST_COLUMNS, $columns) as $column) {
            array_push($tags, ...preg_filter('/$/', ".$column", $scopes));
        }
        return $tags;
    }
}
