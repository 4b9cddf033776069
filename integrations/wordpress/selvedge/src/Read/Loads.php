<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Tags;

/**
 * Tags a page with the posts, terms and users that it loads.
 */
final class Loads
{
    /** Functions that cache a list, and whose lists Queries hears of by their hooks. */
    private const KNOWN_LISTS = [
        'WP_Query::generate_cache_key', 'WP_Query::get_posts', 'WP_Term_Query::generate_cache_key',
        'WP_Term_Query::get_terms', 'WP_Comment_Query::get_comments', 'WP_Comment_Query::fill_descendants',
        'WP_User_Query::generate_cache_key', 'WP_User_Query::query', 'get_adjacent_post', 'wp_get_archives',
        'get_pages', 'count_user_posts', '_find_post_by_old_slug', '_find_post_by_old_date',
    ];

    private Page $page;
    private Callers $callers;

    public function __construct(Page $page, Callers $callers)
    {
        $this->page = $page;
        $this->callers = $callers;
    }

    public function asked(string $key, string $group): void
    {
        if ($key === 'last_changed') {
            $this->listed($group);
        } elseif (!is_numeric($key)) {
            return;
        } elseif ($group === 'posts') {
            if (!$this->page->has("post-$key")) {
                $this->page->add($this->callers->useOnlyLinks() ? "link-$key" : "post-$key");
            }
        } elseif ($group === 'terms') {
            $use = $this->page->has("term-$key") ? Callers::NOTHING : $this->callers->use();
            if ($use !== Callers::NOTHING) {
                $this->page->add($use === Callers::LINKS ? "termlink-$key" : "term-$key");
            }
        } elseif ($group === 'post_meta') {
            $this->page->add("meta-$key");
        } elseif (substr($group, -14) === '_relationships') {
            $isTagged = $this->page->has("post-$key") || $this->page->has("meta-$key");
            $isTagged || $this->callers->use() === Callers::NOTHING || $this->page->add("meta-$key");
        } elseif ($group === 'term_meta') {
            $this->page->add("termlink-$key");
        } elseif ($group === 'users' || $group === 'user_meta') {
            $this->page->addShared("user-$key");
        }
    }

    /** @param int[] $ids */
    public function posts(array $ids): void
    {
        // A query keeps the rows that it fetched. Anything else asks again for a preloaded post if it uses it.
        if (!$ids || !in_array($this->callers->of('_prime_post_caches'), ['', 'WP_Query::get_posts'], true)) {
            return;
        }
        $part = $this->callers->useOnlyLinks() ? 'link' : 'post';
        foreach ($ids as $id) {
            $this->page->add("$part-$id");
        }
    }

    /** Code that caches a list asks when its kind of thing last changed, so this finds lists that have no hook. */
    private function listed(string $group): void
    {
        if (!in_array($group, ['posts', 'terms', 'comment', 'users'], true)) {
            return;
        }
        $asker = $this->callers->of('wp_cache_get_last_changed');
        if ($asker === 'get_page_by_path') {
            // Queries knows the slugs in the page's own URL, and those that a query names.
            $isKnown = in_array($this->callers->of($asker), ['WP::parse_request', 'WP_Query::get_posts',
                'WP_Query::parse_query'], true);
            $isKnown || $this->page->add('paths');
        } elseif (!in_array($asker, self::KNOWN_LISTS, true)) {
            $this->page->addShared(Tags::UNKNOWN);
        }
    }
}
