<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Tags;
use WP_Comment_Query;
use WP_Post;
use WP_Query;
use WP_Term_Query;
use WP_User_Query;

/**
 * Tags a page with the lists that it asks for. A new post is in no stored page, so only a list's tag can purge
 * the pages that should now show it.
 */
final class Queries
{
    private const SELECT = '~^(?:[\s(]+|/\*.*?\*/|(?:--\s|#)[^\n]*)*+(?:SELECT|WITH)\b~is';
    /** WordPress sends this for a plugin that keeps fields in a table of its own. */
    private const PLUGINS_FIELDS = '/^SELECT (?!(?:post|term|user|comment|blog)_id,)\w+_id, meta_key, meta_value /';

    private Page $page;
    private Callers $callers;
    private Tables $tables;
    /** The SQL of the last query that a hook has told of. */
    private string $announced = '';
    private string $adjacentJoin = '';

    public static function register(Page $page, Callers $callers): void
    {
        $self = new self();
        $self->page = $page;
        $self->callers = $callers;
        $self->tables = new Tables($page);
        // These fire before WordPress looks for a cached result, and also when a query suppresses filters.
        $filters = [
            'posts_pre_query' => 'posts', 'terms_pre_query' => 'terms', 'comments_pre_query' => 'comments',
            'users_pre_query' => 'users', 'get_comment' => 'comment', 'comment_feed_where' => 'commentFeed',
            'get_previous_post_where' => 'adjacent', 'get_next_post_where' => 'adjacent',
            'get_previous_post_join' => 'adjacentJoin', 'get_next_post_join' => 'adjacentJoin',
            'getarchives_where' => 'archives', 'get_pages' => 'pages', 'wp_count_posts' => 'counts',
            'get_usernumposts' => 'authorsCount', 'pre_option_sticky_posts' => 'sticky',
            'get_lastpostmodified' => 'lastChange', 'get_lastcommentmodified' => 'lastChange',
            'get_lastpostdate' => 'lastChange', 'pre_count_users' => 'usersCount',
            'pre_wp_list_authors_post_counts_query' => 'authors', 'comments_clauses' => 'commentsClauses',
        ];
        foreach ($filters as $filter => $method) {
            add_filter($filter, static function ($value = null, ...$more) use ($self, $method) {
                // Plugins fire these filters too, with arguments of their own. That must not break a page.
                try {
                    $self->$method($value, ...$more);
                } catch (\Throwable $error) {
                    $self->page->addShared(Tags::UNKNOWN);
                }
                return $value;
            }, PHP_INT_MAX, 5);
        }
        add_filter('query', [$self, 'beforeStatement'], PHP_INT_MAX);
        foreach (['get_calendar' => 'list-post', 'is_multi_author' => 'authors-post'] as $filter => $tag) {
            add_filter($filter, static function ($value) use ($page, $tag) {
                $page->add($tag);
                return $value;
            });
        }
        add_action('registered_taxonomy', static function ($taxonomy) use ($page, $callers): void {
            // get_term_children() reads this option. A query for posts does too, and has tags of its own for it.
            add_filter("pre_option_{$taxonomy}_children", static function ($value) use ($page, $callers, $taxonomy) {
                $callers->use(10) === Callers::EVERYTHING && $page->add("terms-$taxonomy");
                return $value;
            });
        });
        add_action('parse_request', static function (\WP $request) use ($page): void {
            // A new page with this slug would take the URL from a post that has it.
            $page->add(Tags::slug(basename((string) $request->request)));
        });
    }

    private function posts($given, WP_Query $query): void
    {
        global $wpdb;
        if (in_array($query->get('post_type'), Tags::SITE_WIDE_TYPES, true)) {
            return;
        }
        $this->joined('post', (string) $query->request, $wpdb->posts, $wpdb->postmeta, $wpdb->term_relationships);
        $ignoresTotal = $query->get('no_found_rows') || $query->is_feed
            || $this->callers->of('__construct', 9) === 'render_block_core_post_template';
        $part = $query->get('post__in') && $this->callers->includes(['wp_get_nav_menu_items']) ? 'link' : 'post';
        $this->page->addEach('', PostList::tags($query, !$ignoresTotal, $part));
    }

    /**
     * Notes the fields that a query chooses or sorts by, and the tables that plugins have joined to it.
     *
     * @param string ...$own The tables for which the query has tags of its own.
     */
    private function joined(string $type, string $sql, string ...$own): void
    {
        $this->announced = $sql;
        if (str_contains($sql, "{$type}meta")) {
            $this->tables->listedFields($type, PostList::metaKeys($sql) ?: ['']);
        }
        $this->tables->readJoined($sql, ...$own);
    }

    private function terms($given, WP_Term_Query $query): void
    {
        global $wpdb;
        $asked = $query->query_vars;
        $taxonomies = (array) $asked['taxonomy'] ?: ['any'];
        if ($taxonomies === ['wp_theme']) {
            // It says which theme a template or style is of, and a change of those purges the whole site.
            return;
        }
        $own = [$wpdb->terms, $wpdb->term_taxonomy, $wpdb->term_relationships, $wpdb->termmeta];
        $this->joined('term', (string) $query->request, ...$own);
        if ($asked['object_ids']) {
            // Filling the cache for a list of posts shows nothing yet.
            $isShown = $this->callers->use(11) !== Callers::NOTHING;
            $isShown && $this->page->addEach('meta-', wp_parse_id_list($asked['object_ids']));
            $isShown && $asked['fields'] !== 'all' && $this->page->addEach('terms-', $taxonomies);
        } elseif ($asked['slug'] && !$asked['hide_empty']) {
            $this->page->addEach('', array_map([Tags::class, 'slug'], array_map('strval', (array) $asked['slug'])));
        } elseif ($asked['include'] && !$asked['hide_empty']) {
            $this->page->addEach('termlink-', wp_parse_id_list($asked['include']));
        } else {
            $this->page->addEach('terms-', $taxonomies);
            $asked['hide_empty'] && $this->page->addEach('used-', $taxonomies);
        }
        if (!empty($asked['show_count']) || $asked['pad_counts'] || $asked['orderby'] === 'count') {
            $this->page->addEach('counts-', $taxonomies);
        }
    }

    private function comments($given, WP_Comment_Query $query): void
    {
        $posts = array_filter(wp_parse_id_list($query->query_vars['post_id'] ?: $query->query_vars['post__in'] ?: []));
        if ($posts) {
            $this->page->addEach('comments-', $posts);
        } elseif (!$this->callers->includes(['fill_descendants', 'get_children'])) {
            $this->page->add('comments');
        }
    }

    /** @param array<string, string> $clauses */
    private function commentsClauses(array $clauses): void
    {
        global $wpdb;
        ['join' => $join, 'where' => $where, 'orderby' => $order] = $clauses;
        $sql = "SELECT 1 FROM $wpdb->comments $join WHERE $where ORDER BY $order";
        $this->tables->readJoined($sql, $wpdb->comments, $wpdb->commentmeta, $wpdb->posts);
    }

    private function comment(object $comment): void
    {
        $this->page->add('comments-' . (int) $comment->comment_post_ID);
    }

    private function commentFeed($where, WP_Query $query): void
    {
        $this->page->add($query->is_singular && $query->posts ? "comments-{$query->posts[0]->ID}" : 'comments');
    }

    private function users($given, WP_User_Query $query): void
    {
        global $wpdb;
        $sql = "SELECT 1 $query->query_from $query->query_where $query->query_orderby";
        $this->joined('user', $sql, $wpdb->users, $wpdb->usermeta, $wpdb->posts);
        $this->page->addShared('users');
        if (strpos($query->query_from . $query->query_where, 'post_author') !== false) {
            $this->page->add(strpos($query->query_orderby, 'post_count') === false ? 'authors' : 'list-any');
        }
    }

    private function adjacentJoin($join): void
    {
        $this->adjacentJoin = (string) $join;
    }

    /** The links to the previous and the next post. */
    private function adjacent($where, $inSameTerm, $excludedTerms, $taxonomy, WP_Post $post): void
    {
        $hook = substr((string) current_filter(), 0, -strlen('where'));
        $isByDateAlone = !$inSameTerm && !$excludedTerms && $this->adjacentJoin === '' && !has_filter("{$hook}sort")
            && count(array_merge(...array_values($GLOBALS['wp_filter']["{$hook}where"]->callbacks))) === 1;
        if ($isByDateAlone) {
            $this->page->add("beside-$post->ID");
        } elseif (has_filter("{$hook}sort")) {
            $this->page->add("write-$post->post_type");
        } else {
            $this->tables->read("SELECT p.ID FROM {$GLOBALS['wpdb']->posts} AS p $this->adjacentJoin $where");
        }
    }

    private function archives($where, array $asked): void
    {
        if (in_array($asked['type'], ['postbypost', 'alpha'], true)) {
            $this->page->add("write-{$asked['post_type']}");
        } elseif (in_array($asked['type'], ['monthly', 'yearly'], true) && !$asked['show_post_count']) {
            $this->page->add("months-{$asked['post_type']}");
        } else {
            $this->page->add("list-{$asked['post_type']}");
        }
    }

    /** Before WordPress 6.3, get_pages() wrote its own SQL. */
    private function pages($pages, array $asked): void
    {
        $type = $asked['post_type'];
        $isPlain = !$asked['meta_key'] && !$asked['meta_value'] && !$asked['authors']
            && (array) $asked['post_status'] === ['publish']
            && !preg_match('/modified|comment|author|name/', (string) $asked['sort_column']);
        $columns = ["$type.post_title", "$type.menu_order", "$type.post_parent"];
        $this->page->add(...($isPlain ? ["list-$type", ...$columns] : ["write-$type"]));
    }

    private function counts($counts, string $type): void
    {
        $this->page->add("write-$type");
    }

    private function authorsCount($count, $user): void
    {
        $this->page->add('by-' . (int) $user);
    }

    private function usersCount(): void
    {
        $this->tables->listedFields('user', [$GLOBALS['wpdb']->get_blog_prefix() . 'capabilities']);
        $this->page->addShared('users');
    }

    private function authors($counts, array $asked): void
    {
        $this->page->add(...($asked['optioncount'] ? ['list-any', 'any.post_author'] : ['authors']));
    }

    private function sticky(): void
    {
        // A query reads this option whether it uses it or not, and a post's own tags cover its being sticky.
        $this->page->has('sticky')
            || in_array($this->callers->of('get_option', 7), ['WP_Query::get_posts', 'is_sticky'], true)
            || $this->page->add('sticky');
    }

    private function lastChange(): void
    {
        // There it only makes a feed's validators.
        $this->callers->includes(['send_headers']) || $this->page->addShared(Tags::UNKNOWN);
    }

    /**
     * @param mixed $sql
     * @return mixed The statement, unchanged.
     */
    public function beforeStatement($sql)
    {
        try {
            $isRead = $sql !== $this->announced && preg_match(self::SELECT, (string) $sql);
            if ($isRead && $this->isForPlugin($sql)) {
                $this->tables->read($sql);
            }
        } catch (\Throwable $error) {
            $this->page->addShared(Tags::UNKNOWN);
        }
        return $sql;
    }

    private function isForPlugin(string $sql): bool
    {
        return $this->callers->sqlAuthor() === Callers::PLUGIN || preg_match(self::PLUGINS_FIELDS, $sql);
    }
}
