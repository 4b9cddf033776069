<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Bookkeeping;
use Selvedge\Read\Fields;
use Selvedge\Read\Options;
use Selvedge\Read\Rewrites;
use Selvedge\Read\Transients;
use Selvedge\Registry;
use Selvedge\Tags;

/**
 * The options, fields and transients that a request has written. Each purges as pages have read it, which only
 * the registry can tell, and that is asked after the writes.
 */
final class NamedWrites
{
    /** Past this many, the site is purged in their place. */
    private const MAX_WRITES = 20000;

    private Changes $changes;
    /** @var array<string, array{int, callable(Registry): void}> The site of each, and what tags it. */
    private array $writes = [];

    public function __construct(Changes $changes)
    {
        $this->changes = $changes;
    }

    public function hasAny(): bool
    {
        return (bool) $this->writes;
    }

    public function option(string $name): void
    {
        if (Relevance::mayMatter($name)) {
            $isSetting = Relevance::isSetting($name);
            $this->add("option $name", fn(Registry $registry) => $this->tagOption($registry, $name, $isSetting));
        }
    }

    public function networkOption(string $name): void
    {
        if (!Relevance::mayMatter($name)) {
            return;
        }
        $this->add("network $name", function (Registry $registry) use ($name): void {
            $isRead = $registry->has(Registry::UNTAGGED, Options::NETWORK, $name);
            if ($isRead || Relevance::isNetworkSetting($name)) {
                $this->changes->everything('option', $name);
            }
        });
    }

    public function field(string $type, int $id, string $key): void
    {
        if (Relevance::field($type, $key)) {
            $this->add("$type $id $key", fn(Registry $registry) => $this->tagField($registry, $type, $id, $key));
        }
    }

    /** @param string $name As Transients gives it. */
    public function transient(string $name): void
    {
        $this->add($name, fn(Registry $registry) => $this->tagTransient($registry, $name));
    }

    /** If pages fill it in themselves, then none has lacked what another request adds. */
    public function filledTransient(string $name): void
    {
        $this->add("filled $name", function (Registry $registry) use ($name): void {
            $registry->has(Registry::UNTAGGED, Transients::FILLED, $name) || $this->tagTransient($registry, $name);
        });
    }

    /** If no page goes without it, then each has had it, or has made the same. */
    public function madeTransient(string $name): void
    {
        $this->add("made $name", function (Registry $registry) use ($name): void {
            $registry->has(Registry::UNTAGGED, Transients::MISSED, $name) && $this->tagTransient($registry, $name);
        });
    }

    public function forgetTransient(string $name): void
    {
        unset($this->writes[get_current_blog_id() . " $name"]);
    }

    public function tag(Registry $registry): void
    {
        $writes = $this->writes;
        $this->writes = [];
        foreach ($writes as [$blog, $tag]) {
            Changes::inBlog($blog, static fn() => $tag($registry));
        }
    }

    /** @param callable(Registry): void $tag */
    private function add(string $name, callable $tag): void
    {
        $blog = get_current_blog_id();
        if (count($this->writes) < self::MAX_WRITES) {
            $this->writes["$blog $name"] ??= [$blog, $tag];
        } else {
            $this->changes->everything('unknown');
        }
    }

    private function tagTransient(Registry $registry, string $name): void
    {
        if ($registry->has(Registry::TAGGED, Transients::TRANSIENT, $name)) {
            $prefix = Transients::prefix($name, Tags::prefix());
            $this->changes->sharedTag($prefix . Tags::transient($name), $prefix . Tags::TRANSIENTS);
            $this->changes->cause('transient', explode(' ', $name)[1]);
        }
    }

    private function tagOption(Registry $registry, string $name, bool $isSetting): void
    {
        $isEverywhere = !Relevance::isPluginsOption($name)
            || $registry->has(Registry::UNTAGGED, Options::OPTION, $name);
        $isTagged = $registry->has(Registry::TAGGED, Options::OPTION, $name);
        if (!apply_filters('selvedge_option_purges', $isEverywhere || $isTagged || $isSetting, $name)) {
            return;
        }
        $this->changes->tag(Tags::option($name));
        if ($isTagged && !$isEverywhere) {
            $this->changes->cause('option', $name);
        } else {
            $this->changes->site('option', $name);
        }
    }

    private function tagField(Registry $registry, string $type, int $id, string $key): void
    {
        $has = static fn(string $how, string $key): bool => $registry->has($how, Fields::FIELD, "$type $key");
        if (!$this->changes->rendersPage() && $has(Registry::REWRITTEN, $key)) {
            $this->tagField($registry, $type, $id, $key . Rewrites::OUTSIDE_RENDERS);
        }
        $isOneOfAll = !Bookkeeping::isField($key);
        $tags = [];
        if ($has(Registry::TAGGED, $key)) {
            $tags[] = Tags::field($type, $id, $key);
        }
        if ($isOneOfAll && $has(Registry::TAGGED, '')) {
            $tags[] = Tags::field($type, $id, '');
        }
        $purgesOwner = $has(Registry::UNTAGGED, $key);
        $isListed = $has(Registry::LISTED, $key) || $has(Registry::LISTED, '');
        if (!$tags && !$purgesOwner && !$isListed) {
            return;
        }
        $this->changes->cause('field', $key);
        $objects = new Objects($this->changes);
        if ($type === 'post') {
            $change = $this->changes->post($id);
            $change->fieldTags = array_merge($change->fieldTags, $tags, $purgesOwner ? ["post-$id", "meta-$id"] : []);
            $change->listedKeys += $isListed ? [$key => true] : [];
        } elseif ($type === 'term') {
            $this->changes->tag(...$tags);
            ($purgesOwner || $isListed) && $objects->term($id);
        } else {
            $this->changes->sharedTag(...$tags);
            $purgesOwner && $this->changes->sharedTag("user-$id");
            $isListed && $this->changes->sharedTag('users');
        }
    }
}
