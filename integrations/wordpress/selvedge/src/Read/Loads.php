<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Tags;

/**
 * Tags a page with the posts, terms and users that it loads. It runs hundreds of times for a page, so it looks at
 * as little of the stack as it can.
 */
final class Loads
{
    /** Functions that cache a list, and whose lists Queries hears of by their hooks. */
    private const KNOWN_LISTS = [
        'WP_Query' => 1, 'WP_Term_Query' => 1, 'WP_Comment_Query' => 1, 'WP_User_Query' => 1,
        'get_adjacent_post' => 1, 'wp_get_archives' => 1, 'get_pages' => 1, 'count_user_posts' => 1,
        '_find_post_by_old_slug' => 1, '_find_post_by_old_date' => 1,
    ];
    /** It asks only so as to report the old time. */
    private const RENEWING = ['wp_cache_set_last_changed'];
    private const ANY_CHANGE = [
        'posts' => ['write-any'], 'terms' => ['terms-any', 'counts-any'], 'comment' => ['comments'],
    ];

    private Page $page;
    private Callers $callers;
    private Transients $transients;
    private bool $isQueryForLinks = false;

    public function __construct(Page $page, Callers $callers, Transients $transients)
    {
        $this->transients = $transients;
        $this->page = $page;
        $this->callers = $callers;
        add_filter('terms_pre_query', [$this, 'beforeTermQuery'], PHP_INT_MAX, 2);
        add_filter('get_the_terms', [$this, 'postsTerms'], PHP_INT_MIN);
    }

    /** @return bool False if loading it again could add another tag. */
    public function asked(string $key, string $group): bool
    {
        if ($key === 'last_changed') {
            return $this->listed($group);
        } elseif ($group === 'options' || $group === 'site-options') {
            $this->option($key, $group);
        } elseif ($group === 'transient' || $group === 'site-transient') {
            $this->transients->watch(\strtr($group, '-', '_'), $key, true);
        } elseif (!\is_numeric($key)) {
            return true;
        } elseif ($group === 'posts') {
            $isWhole = $this->page->has("post-$key") || $this->callers->use(7, Callers::DEPTH) === Callers::EVERYTHING;
            $this->page->add($isWhole ? "post-$key" : "link-$key");
            return $isWhole;
        } elseif ($group === 'terms') {
            $isWhole = $this->page->has("term-$key") || !$this->isTermsLink();
            $this->page->add($isWhole ? "term-$key" : "termlink-$key");
            return $isWhole;
        } elseif ($group === 'post_meta') {
            $this->page->add("meta-$key");
        } elseif (\str_ends_with($group, '_relationships')) {
            $isUsed = $this->page->has("post-$key") || $this->callers->use(6) !== Callers::NOTHING;
            $isUsed && $this->page->add("meta-$key");
            return $isUsed;
        } elseif ($group === 'term_meta') {
            $this->page->add("termlink-$key");
        } elseif ($group === 'users' || $group === 'user_meta') {
            $this->page->addShared("user-$key");
        }
        return true;
    }

    /**
     * An option that is not autoloaded is asked of the cache before it is loaded. So are all of a network's, each
     * with the network's id and a colon before its name.
     */
    public function option(string $key, string $group): void
    {
        $name = $group === 'options' ? $key : \explode(':', $key, 2)[1] ?? '';
        if (!$this->transients->takesOption($name) && $group === 'site-options' && $name !== 'notoptions') {
            $this->page->read(Options::NETWORK, $name);
        }
    }

    /** @param int[] $ids */
    public function posts(array $ids): void
    {
        foreach ($ids as $at => $id) {
            if ($this->page->has("post-$id")) {
                // It counts for the present step too.
                $this->page->add("post-$id");
                unset($ids[$at]);
            }
        }
        // A query keeps the rows that it fetched. Anything else asks again for a preloaded post if it uses it.
        if (!$ids || !\in_array($this->callers->of('_prime_post_caches', 9), ['', 'WP_Query::get_posts'], true)) {
            return;
        }
        $part = $this->callers->use(Callers::DEPTH) === Callers::EVERYTHING ? 'post' : 'link';
        foreach ($ids as $id) {
            $this->page->add("$part-$id");
        }
    }

    /**
     * A query loads many terms, which are judged together here.
     *
     * @return mixed What it is given.
     */
    public function beforeTermQuery($terms, $query = null)
    {
        $taxonomies = (array) ($query->query_vars['taxonomy'] ?? []);
        $areFlags = $taxonomies && \array_filter($taxonomies, [self::class, 'holdsFlags']) === $taxonomies;
        $this->isQueryForLinks = $areFlags || $this->callers->use(12) !== Callers::EVERYTHING;
        return $terms;
    }

    /**
     * Whether neither visitors nor editors see a taxonomy. Its terms are a plugin's flags, such as "out of stock",
     * which are listed for their ids.
     *
     * @param mixed $name
     */
    private static function holdsFlags($name): bool
    {
        $taxonomy = \is_string($name) ? get_taxonomy($name) : false;
        return $taxonomy && !$taxonomy->public && !$taxonomy->publicly_queryable && !$taxonomy->show_ui;
    }

    /** @return mixed The terms of a post, unchanged. */
    public function postsTerms($terms)
    {
        $ids = \is_array($terms) ? \array_column($terms, 'term_id') : [];
        $isKnown = \count($ids) === 1 && $this->page->has("term-$ids[0]");
        if ($ids && ($isKnown || $this->callers->use(7) === Callers::EVERYTHING)) {
            $this->page->addEach('term-', $ids);
        }
        return $terms;
    }

    /** Whether the term that is being loaded is wanted for less than its number of posts. */
    private function isTermsLink(): bool
    {
        // The frames are this, `asked`, ObjectCache::get, wp_cache_get, WP_Term::get_instance and get_term.
        $caller = \debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, 6)[5]['file'] ?? '';
        if (\str_ends_with($caller, 'class-wp-term-query.php')) {
            return $this->isQueryForLinks;
        }
        // Those functions load a post's terms, or a term's link or ancestors.
        return \str_ends_with($caller, 'wp-includes/taxonomy.php') || $this->callers->use(10) !== Callers::EVERYTHING;
    }

    /** Code that caches a list asks when its kind of thing last changed, so this finds lists that have no hook. */
    private function listed(string $group): bool
    {
        if (!\in_array($group, ['posts', 'terms', 'comment', 'users'], true)) {
            return true;
        }
        $asker = $this->callers->of('wp_cache_get_last_changed', 8);
        if ($asker === 'get_page_by_path') {
            // Queries knows the slugs in the page's own URL, and those that a query names.
            $known = ['WP::parse_request', 'WP_Query::get_posts', 'WP_Query::parse_query'];
            \in_array($this->callers->of($asker, 9), $known, true) || $this->page->add('paths');
        } elseif (isset(self::KNOWN_LISTS[\explode('::', $asker)[0]]) || $this->callers->includes(self::RENEWING)) {
            return false;
        } elseif ($this->callers->authorOfCall('wp_cache_get_last_changed', 8) === Callers::WORDPRESS) {
            $this->page->addShared(Tags::UNKNOWN);
        } elseif (wp_using_ext_object_cache()) {
            // A plugin may find its list among WordPress's entries, and so send no SQL.
            $group === 'users' ? $this->page->addShared('users') : $this->page->add(...self::ANY_CHANGE[$group]);
        }
        return false;
    }
}
