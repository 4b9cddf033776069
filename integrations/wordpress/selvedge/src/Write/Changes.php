<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Causes;
use Selvedge\Outbox;
use Selvedge\Read\Callers;
use Selvedge\Read\Page;
use Selvedge\Read\Response;
use Selvedge\RecentPurges;
use Selvedge\Registry;
use Selvedge\Setup;
use Selvedge\Tags;

/**
 * Collects what a request writes, and purges it once the request is done. WordPress fires its hooks in the middle
 * of a save, and a purge sent then would let the edge fetch and keep a page that is half saved.
 */
final class Changes
{
    /** An import that runs for long is purged as it goes. */
    private const MAX_WAIT_SECONDS = 10;
    private const MAX_POSTS = 500;

    public NamedWrites $named;
    public Statements $statements;
    /** The page that this request renders, if it does. */
    private ?Page $page;
    /** @var array<int, array<int, PostChange>> By site and post. */
    private array $posts = [];
    /** @var array<int, array<int, int>> The number of posts that each recounted term had, by site. */
    private array $counts = [];
    /** @var array<string, true> */
    private array $tags = [];
    /** @var array<string, bool> As Causes takes them. */
    private array $causes = [];
    /** @var string[] */
    private array $prefixes = [];
    private bool $clearsRegistry = false;
    /** The last purge was sent, or was put off, while a transaction was open. */
    private bool $awaitsCommit = false;
    /** The purge that was put off would have sent the kept purges too. */
    private bool $owesRetry = false;
    private ?int $since = null;

    public function __construct(Callers $callers, ?Page $page)
    {
        $this->page = $page;
        $this->named = new NamedWrites($this);
        $this->statements = new Statements($this, $callers);
    }

    /** False for a GET that only acts, such as a link that confirms an order. */
    public function rendersPage(): bool
    {
        return $this->page !== null && Response::isView();
    }

    public function post(int $id): PostChange
    {
        $this->since ??= time();
        return $this->posts[get_current_blog_id()][$id] ??= new PostChange();
    }

    public function beforeRecount(int $termTaxonomyId): void
    {
        global $wpdb;
        $count = $wpdb->prepare("SELECT count FROM $wpdb->term_taxonomy WHERE term_taxonomy_id = %d", $termTaxonomyId);
        $this->counts[get_current_blog_id()][$termTaxonomyId] ??= (int) $wpdb->get_var($count);
    }

    public function tag(string ...$tags): void
    {
        $this->sharedTag(...preg_filter('/^/', Tags::prefix(), $tags));
    }

    /** Tags that are the same on every site of a network. */
    public function sharedTag(string ...$tags): void
    {
        $this->tags += array_fill_keys($tags, true);
    }

    /** For the settings page. */
    public function cause(string $kind, string $name = '', bool $purgesAll = false): void
    {
        $this->causes["$kind $name"] = $purgesAll || ($this->causes["$kind $name"] ?? false);
    }

    public function site(string $kind, string $name = ''): void
    {
        $this->sharedTag(Tags::blog(get_current_blog_id()));
        $this->cause($kind, $name, true);
    }

    public function everything(string $kind, string $name = ''): void
    {
        $this->sharedTag(Tags::ALL);
        $this->cause($kind, $name, true);
    }

    /** The site's code has changed, and with it what pages read. */
    public function startAgain(string $action): void
    {
        $this->clearsRegistry = true;
        $this->everything('action', $action);
    }

    public function prefix(string $path): void
    {
        $this->prefixes[] = $path;
    }

    /** Called between two saves. */
    public function sendIfLong(): void
    {
        $isLate = PHP_SAPI === 'cli' && $this->since !== null && time() - $this->since >= self::MAX_WAIT_SECONDS;
        $areMany = array_sum(array_map('count', $this->posts)) >= self::MAX_POSTS;
        // After a purge that came before the commit, the edge would fetch the old page again.
        $mayPurge = !$this->statements->isInTransaction();
        if ($mayPurge && ($isLate || $areMany)) {
            $this->send();
        } elseif ($areMany) {
            $this->posts = [];
            $this->everything('unknown');
        }
    }

    /** Called before other plugins' shutdown hooks. One of those may commit, and a purge sends SQL of its own. */
    public function sendAtShutdown(bool $retries): void
    {
        if ($this->statements->isInTransaction()) {
            [$this->awaitsCommit, $this->owesRetry] = [true, $retries];
        } else {
            $this->send($retries);
        }
    }

    /** Called after every shutdown function and destructor. */
    public function sendAtExit(): void
    {
        // A page has its tags by now, so one that counts its views so late would purge itself at each render.
        if ($this->awaitsCommit || !$this->rendersPage()) {
            $this->send();
        }
    }

    /** @param bool $retries Whether to send the kept purges even if there is nothing new. */
    public function send(bool $retries = false): void
    {
        try {
            $this->tagWhatPagesRead();
            foreach (array_keys($this->posts + $this->counts) as $blog) {
                self::inBlog($blog, fn() => $this->tagBlog($blog));
            }
        } catch (\Throwable $error) {
            // A save must not fail because of its purge.
            error_log("Selvedge purges everything, since it could not tell what changed: {$error->getMessage()}");
            $this->everything('unknown');
        }
        $exact = array_map('strval', array_keys($this->tags));
        if ($exact) {
            RecentPurges::add($exact);
        }
        $tags = Tags::withRanges($exact);
        $selectors = array_filter(['tags' => $tags ? [...$tags, Tags::UNKNOWN] : [], 'prefixes' => $this->prefixes]);
        $causes = $this->causes;
        $this->posts = $this->counts = $this->causes = [];
        // Until the commit the edge would fetch the old pages again, so the next call purges them once more.
        $this->awaitsCommit = $selectors && $this->statements->isInTransaction();
        if (!$this->awaitsCommit) {
            $this->tags = $this->prefixes = [];
        }
        $this->since = null;
        if ($selectors || (($retries || $this->owesRetry) && Outbox::isDue())) {
            Outbox::send($selectors);
        }
        $this->owesRetry = false;
        if ($selectors && $causes) {
            Causes::count($causes);
        }
    }

    public static function inBlog(int $blog, callable $work): void
    {
        $isSwitched = $blog !== get_current_blog_id() && switch_to_blog($blog);
        try {
            $work();
        } finally {
            $isSwitched && restore_current_blog();
        }
    }

    /** Tags the options, fields, transients and rows that were written, as far as any page has read them. */
    private function tagWhatPagesRead(): void
    {
        $tables = $this->statements->take();
        if (!$tables && !$this->named->hasAny() && !$this->clearsRegistry) {
            return;
        }
        foreach ($tables as $table) {
            if ($table->unhookedIn !== null) {
                self::inBlog($table->unhookedIn, fn() => (new CoreRows($this))->written($table));
            }
        }
        $registry = Registry::loadForWrites();
        $this->named->tag($registry);
        foreach ($tables as $table) {
            $tags = $table->tags($registry->shapes($table->name), $this->page);
            $this->sharedTag(...$tags);
            $tags && $this->cause('table', $table->name);
        }
        if (!$registry->exists()) {
            Setup::run();
        }
        if ($this->clearsRegistry || !$registry->exists() || $registry->isFull()) {
            Registry::clear();
            $this->sharedTag(Tags::ALL);
        }
        $this->clearsRegistry = false;
    }

    private function tagBlog(int $blog): void
    {
        if (isset($this->posts[$blog])) {
            $posts = new PostTags($this->posts[$blog]);
            $posts->isSiteWide ? $this->sharedTag(Tags::blog($blog)) : $this->tag(...$posts->tags);
            foreach (array_keys($posts->types) as $type) {
                $this->cause('post', (string) $type, $posts->isSiteWide);
            }
        }
        if (isset($this->counts[$blog])) {
            $this->tagCounts($this->counts[$blog]);
        }
    }

    /** @param array<int, int> $before */
    private function tagCounts(array $before): void
    {
        global $wpdb;
        $ids = implode(',', array_keys($before));
        foreach ($wpdb->get_results("SELECT * FROM $wpdb->term_taxonomy WHERE term_taxonomy_id IN ($ids)") as $term) {
            $counts = [$before[$term->term_taxonomy_id], (int) $term->count];
            if ($counts[0] !== $counts[1]) {
                (new Objects($this))->termCount((int) $term->term_id, $term->taxonomy, min($counts) === 0);
            }
        }
    }
}
